#pragma once

#include <array>
#include <string_view>

#include "base/bytes.h"

// The virtual hardware that guests have on this architecture. Snapshots depend on all of it.
namespace aenv::arch {

// The console is the first serial port, and a reboot is a triple fault, which ends QEMU at once. The clocks
// are trusted without the checks that would slow a boot.
constexpr std::string_view kKernelOptions =
    "console=ttyS0 quiet panic=-1 reboot=t tsc=reliable no_timer_check";
// The start of the line in a kernel's crash report that says which function faulted.
constexpr std::string_view kKernelFaultMark = "RIP: 0010";

namespace qemu {

constexpr const char* kProgram = "qemu-system-x86_64";
constexpr const char* kDebianPackage = "qemu-system-x86";
constexpr const char* kFedoraPackage = "qemu-system-x86-core";

// The machine types that a snapshot may have. Both are QEMU's microvm with the legacy virtio transport. For a
// virtio 1.0 device QEMU saves 1024 queues, used or not, which takes longer than all the rest of a pause.
constexpr const char* kLegacyMicrovm = "microvm-legacy";
// kQuietMicrovm also has no interval timer, which Linux would leave running, and which would then wake QEMU
// 36 times a second. It is for emulated guests, which are told the rate of their clock and so have no other
// use for that timer.
constexpr const char* kQuietMicrovm = "microvm-quiet";
constexpr auto kMachineTypes = std::to_array<std::string_view>({kLegacyMicrovm, kQuietMicrovm});

// QEMU's microvm has no versions, so we pin what QEMU's defaults would otherwise decide.
constexpr const char* kMachineOptions = "microvm,rtc=on";
constexpr const char* kQuietMachineOptions = "pit=off";
// The other firmware, SeaBIOS, is not used because it keeps its ACPI tables at the top of memory, where QEMU
// puts the initramfs.
constexpr const char* kFirmware = "qboot.rom";

// The CPU model "max" gains and loses features with each QEMU. So an emulated guest gets qemu64, and what
// QEMU 7.2 emulates beyond that. Features that slow emulation are left out: the fast string instructions move
// a byte at a time, five-level paging slows each lookup, and SMAP has kernel code translated twice.
constexpr const char* kEmulatedModel = "qemu64-v1";
constexpr auto kEmulatedFeatures = std::to_array<std::string_view>(
    {"abm",        "adx",  "aes",       "arat",    "avx",     "avx2",     "bmi1",          "bmi2",
     "clflushopt", "clwb", "cr8legacy", "f16c",    "fma",     "fsgsbase", "mmxext",        "monitor",
     "movbe",      "npt",  "pclmulqdq", "pdpe1gb", "pku",     "popcnt",   "rdrand",        "rdtscp",
     "smep",       "ss",   "sse4.1",    "sse4.2",  "sse4a",   "ssse3",    "svme-addr-chk", "umip",
     "vaes",       "vgif", "xgetbv1",   "xsave",   "xsaveopt"});

// The first guest address above the holes and ROMs of a PC's first megabyte.
constexpr uint64_t kPlainRamAddress = kMiB;

}  // namespace qemu

namespace firecracker {

constexpr const char* kMachineType = "mmio";
constexpr auto kMachineTypes = std::to_array<std::string_view>({kMachineType});

// A reset through the keyboard controller is the one way for a guest to end Firecracker cleanly.
constexpr const char* kResetOptions = "reboot=k i8042.noaux i8042.nomux i8042.dumbkbd";

// A guest's memory has a gap for devices at this address.
constexpr uint64_t kLowMemoryBytes = 3 * kGiB;

}  // namespace firecracker
}  // namespace aenv::arch
