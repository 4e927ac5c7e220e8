#pragma once

// aenv runs x86-64 guests on x86-64 hosts. The code that depends on the architecture is kept here and in
// vmm/arch/:
//
//   base/arch.h            the architecture's names, its page size and the format of its kernels
//   vmm/arch/cpu.h         the host processor's features and time stamp counter
//   vmm/arch/hardware.h    each VMM's machine types and firmware, and the guest kernel's options
//   vmm/arch/syscalls.h    what the seccomp filter must know of the system call table
//
// Two further files work around QEMU's emulation of x86 clocks, and another architecture would leave them out
// whole: vmm/qemu/boot_timer.cc and cmd/aenv-qemu-preload/tsc.cc.

#include <cstdint>
#include <string_view>

#ifndef __x86_64__
#error "aenv has been ported only to x86-64"
#endif

namespace aenv::arch {

// The architecture's name, as uname(2) gives it and as records store it.
constexpr std::string_view kName = "x86_64";
// The architecture's name as it is shown in messages.
constexpr std::string_view kTitle = "x86-64";
// The architecture assumed for a record that names none. Release 9e763e8 wrote such records, always on
// x86-64, so a port must keep this value.
constexpr std::string_view kNameIfUnrecorded = "x86_64";

// The size of a page of memory, in the host and in guests.
constexpr uint64_t kPageBytes = 4096;

// What a kernel's build calls its bootable image.
constexpr std::string_view kBootImageName = "bzImage";

// Whether `file` begins with the header of an ELF file for this architecture.
bool is_native_elf(std::string_view file);

// The compressed vmlinux inside a bootable image, or all of `file` if it is no such image. An image that is
// cut short is kDamaged.
std::string_view unwrap_boot_image(std::string_view file);

}  // namespace aenv::arch
