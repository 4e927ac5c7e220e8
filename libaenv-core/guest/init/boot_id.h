#pragma once

// The kernel generates its boot ID when the ID is first read, and has no way to change it. So we mount a file
// of our own over it, and rewrite that file in each new VM.
namespace aenv::guest {

constexpr const char* kKernelBootId = "/proc/sys/kernel/random/boot_id";
constexpr const char* kOwnBootId = "/dev/aenv/boot_id";
// The kernel lets a user namespace mount a /proc of its own only if some existing /proc has nothing mounted
// over any part of it. Rootless containers and bubblewrap need that, so we keep such a /proc here. An empty
// tmpfs over its parent folder keeps programs that walk the whole tree out of it.
constexpr const char* kUncoveredProc = "/dev/.hidden/proc";

// Mounts our file over the kernel's boot ID. Call it once, after /proc and /dev are mounted.
void cover_boot_id();
// Does the same in a /proc that was mounted later.
void show_own_boot_id();
// Writes a new boot ID, and sees to the programs that remember the old one. Call it after the random
// generator has been reseeded.
void renew_boot_id();

}  // namespace aenv::guest
