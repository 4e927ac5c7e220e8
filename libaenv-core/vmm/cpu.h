#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/deadline.h"

// The host's processor, as far as a guest depends on it.
namespace aenv::vmm {

// The longer, the more exact: 20 ms gives about a part in a million.
uint64_t measure_tsc_khz(Clock::duration span);

bool has_cpu_flag(std::string_view flag);

// The vendor, family and model, as in "AuthenticAMD-25-1".
std::string cpu_identity();

// What a guest that was booted under this accelerator comes to rely on. With KVM that is the vendor, the
// instruction set and the register state. Under emulation it is the rate of the time stamp counter, which the
// guest reads directly.
std::vector<std::string> cpu_features(std::string_view accel);

// Those of a snapshot's features that `ours` lack. Any rate of the counter will do, since it can be imitated.
std::vector<std::string> missing_features(const std::vector<std::string>& needed,
                                          const std::vector<std::string>& ours);

// The counter's rate in MHz among an emulated guest's features, if it is not the one among `ours`.
std::optional<uint64_t> foreign_tsc_mhz(const std::vector<std::string>& needed,
                                        const std::vector<std::string>& ours);

}  // namespace aenv::vmm
