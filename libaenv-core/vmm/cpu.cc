#include "vmm/cpu.h"

#include <x86intrin.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/file.h"
#include "base/format.h"
#include "base/text.h"

namespace aenv::vmm {
namespace {

constexpr std::string_view kTscRate = "tsc-mhz=";
// A guest's clock runs wrong by as much as the rates differ.
constexpr double kTscTolerance = 0.01;

// Flags for instructions and register state. The others change with the host's kernel and microcode.
constexpr auto kInstructionPrefixes = std::to_array<std::string_view>(
    {"3dnow",      "abm",   "adx",    "aes",    "amx",    "avx",        "bmi",      "cldemote",
     "clflushopt", "clwb",  "clzero", "cx16",   "f16c",   "fma",        "fsgsbase", "gfni",
     "invpcid",    "la57",  "movbe",  "movdir", "pcid",   "pclmulqdq",  "pdpe1gb",  "pku",
     "popcnt",     "rdpid", "rdrand", "rdseed", "rdtscp", "serialize",  "sha_ni",   "smap",
     "smep",       "sse",   "ssse3",  "umip",   "vaes",   "vpclmulqdq", "xsave"});

// Only the first processor is read: the whole file takes milliseconds on a large host.
std::string_view cpuinfo_field(std::string_view key) {
  static const std::string text = [] {
    std::string start(6 * kKiB, '\0');
    start.resize(
        read_up_to(open_file("/proc/cpuinfo", O_RDONLY).get(), as_mutable_bytes(start), "/proc/cpuinfo"));
    return start;
  }();
  for (const std::string_view line : split(text, '\n')) {
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key)
      return trim(line.substr(colon + 1));
  }
  return {};
}

struct Instant {
  int64_t ns;
  uint64_t ticks;
};

// The tightest of a few tries, since any one may be interrupted.
Instant read_both_clocks() {
  Instant best{};
  uint64_t least_gap = UINT64_MAX;
  for (int attempt = 0; attempt < 8; ++attempt) {
    timespec now{};
    const uint64_t before = __rdtsc();
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t gap = __rdtsc() - before;
    if (gap < least_gap) best = {now.tv_sec * 1'000'000'000 + now.tv_nsec, before + gap / 2};
    least_gap = std::min(least_gap, gap);
  }
  return best;
}

std::optional<double> tsc_rate_of(std::string_view feature) {
  const auto rate =
      feature.starts_with(kTscRate) ? parse_unsigned(feature.substr(kTscRate.size())) : std::nullopt;
  return rate ? std::optional(static_cast<double>(*rate)) : std::nullopt;
}

}  // namespace

uint64_t measure_tsc_khz(Clock::duration span) {
  const Instant first = read_both_clocks();
  const timespec pause{0, std::chrono::nanoseconds(span).count()};
  ::nanosleep(&pause, nullptr);
  const Instant last = read_both_clocks();
  return static_cast<uint64_t>(static_cast<double>(last.ticks - first.ticks) * 1e6 /
                               static_cast<double>(std::max<int64_t>(last.ns - first.ns, 1)));
}

bool has_cpu_flag(std::string_view flag) {
  const auto flags = split(cpuinfo_field("flags"), ' ');
  return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

std::vector<std::string> cpu_features(std::string_view accel) {
  if (accel == "tcg")
    return {fmt::format("{}{}", kTscRate, (measure_tsc_khz(std::chrono::microseconds(100)) + 500) / 1000)};
  std::vector<std::string> features{fmt::format("vendor={}", cpuinfo_field("vendor_id"))};
  for (const std::string_view flag : split(cpuinfo_field("flags"), ' ')) {
    const auto begins_flag = [&](std::string_view prefix) { return flag.starts_with(prefix); };
    if (std::any_of(kInstructionPrefixes.begin(), kInstructionPrefixes.end(), begins_flag))
      features.emplace_back(flag);
  }
  return features;
}

std::vector<std::string> missing_features(const std::vector<std::string>& needed,
                                          const std::vector<std::string>& ours) {
  std::vector<std::string> missing;
  for (const std::string& feature : needed) {
    const auto satisfies = [&](const std::string& own) {
      const auto wanted = tsc_rate_of(feature);
      const auto rate = tsc_rate_of(own);
      return wanted && rate ? std::abs(*rate - *wanted) <= *wanted * kTscTolerance : own == feature;
    };
    if (std::none_of(ours.begin(), ours.end(), satisfies)) missing.push_back(feature);
  }
  return missing;
}

}  // namespace aenv::vmm
