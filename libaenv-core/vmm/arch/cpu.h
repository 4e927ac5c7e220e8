#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/deadline.h"

// The host's processor, as far as a guest depends on it.
namespace aenv::arch {

// Why this processor cannot run guests under KVM, with the remedy. Empty if it can.
std::optional<std::string> why_virtualization_unavailable();
// The kernel module that provides KVM on this processor.
std::string_view kvm_module();

// The vendor, family and model, as in "AuthenticAMD-25-1".
std::string cpu_identity();

// What a guest that boots directly on this processor comes to rely on: the vendor, the instruction set and
// the register state.
std::vector<std::string> native_cpu_features();
// What an emulated guest that boots here comes to rely on: the rate of the time stamp counter (TSC), which it
// reads directly from the host.
std::vector<std::string> emulated_cpu_features();

// The features that a snapshot needs and `ours` lack. Any TSC rate will do, since it can be imitated.
std::vector<std::string> missing_features(const std::vector<std::string>& needed,
                                          const std::vector<std::string>& ours);

// The TSC rate in MHz that an emulated guest needs, if it differs from the rate among `ours`.
std::optional<uint64_t> foreign_tsc_mhz(const std::vector<std::string>& needed,
                                        const std::vector<std::string>& ours);

// The kernel options that an emulated guest needs on this architecture. This measures the TSC for 20 ms.
std::string emulated_kernel_options();

}  // namespace aenv::arch
