#pragma once

// The kernel makes up its boot ID when that is first read, and has no way to change it. So a file of ours
// covers it, which each new VM rewrites.
namespace aenv::guest {

constexpr const char* kKernelBootId = "/proc/sys/kernel/random/boot_id";
constexpr const char* kOwnBootId = "/dev/aenv/boot_id";
// The kernel lets a user namespace mount a /proc of its own only if there is one of which nothing is covered.
// Rootless containers and bubblewrap need that. An empty tmpfs over its parent folder keeps programs that
// walk the whole tree out of it.
constexpr const char* kUncoveredProc = "/dev/.hidden/proc";

// Once, when /proc and /dev are mounted.
void cover_boot_id();
// Call it after the random generator has been reseeded.
void renew_boot_id();

}  // namespace aenv::guest
