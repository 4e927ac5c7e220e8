#include "vmm/arch/cpu.h"

#include <x86intrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>

#include "base/file.h"
#include "base/format.h"
#include "base/text.h"

namespace aenv::arch {
namespace {

constexpr std::string_view kTscRate = "tsc-mhz=";
// Rates this close count as equal, although a guest's clock runs wrong by as much as they differ.
constexpr uint64_t kTscTolerancePercent = 1;

// Flags for instructions and register state. Other flags are ignored, since they change with the host's
// kernel and microcode.
constexpr auto kInstructionPrefixes = std::to_array<std::string_view>(
    {"3dnow",      "abm",     "adx",        "aes",     "amx",    "apx",    "avx",    "bmi",      "cldemote",
     "clflushopt", "clwb",    "clzero",     "cx16",    "enqcmd", "f16c",   "fma",    "fred",     "fsgsbase",
     "gfni",       "hle",     "invpcid",    "la57",    "lam",    "movbe",  "movdir", "mpx",      "pcid",
     "pclmulqdq",  "pdpe1gb", "pku",        "popcnt",  "rdpid",  "rdrand", "rdseed", "rdtscp",   "rtm",
     "serialize",  "sha_ni",  "smap",       "smep",    "sse",    "ssse3",  "tbm",    "tsxldtrk", "umip",
     "user_shstk", "vaes",    "vpclmulqdq", "waitpkg", "xop",    "xsave"});

// Only the first processor's entry in /proc/cpuinfo is read, because the whole file takes milliseconds on a
// large host.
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

bool has_cpu_flag(std::string_view flag) {
  const auto flags = split(cpuinfo_field("flags"), ' ');
  return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

struct Instant {
  int64_t ns;
  uint64_t ticks;
};

// Reads the monotonic clock and the TSC together. Any one try may be interrupted, so this keeps the quickest
// of a few.
Instant read_both_clocks() {
  Instant best{};
  uint64_t min_gap = UINT64_MAX;
  for (int attempt = 0; attempt < 8; ++attempt) {
    timespec now{};
    const uint64_t before = __rdtsc();
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t gap = __rdtsc() - before;
    if (gap < min_gap) best = {now.tv_sec * 1'000'000'000 + now.tv_nsec, before + gap / 2};
    min_gap = std::min(min_gap, gap);
  }
  return best;
}

// A longer span is more exact: 20 ms gives about a part in a million.
uint64_t measure_tsc_khz(Clock::duration span) {
  const Instant first = read_both_clocks();
  const timespec pause{0, std::chrono::nanoseconds(span).count()};
  ::nanosleep(&pause, nullptr);
  const Instant last = read_both_clocks();
  return static_cast<uint64_t>(static_cast<double>(last.ticks - first.ticks) * 1e6 /
                               static_cast<double>(std::max<int64_t>(last.ns - first.ns, 1)));
}

std::optional<uint64_t> tsc_mhz_among(const std::vector<std::string>& features) {
  for (const std::string& feature : features) {
    if (feature.starts_with(kTscRate)) return parse_unsigned(feature.substr(kTscRate.size()));
  }
  return std::nullopt;
}

// The components of register state that the host's kernel has turned on, as the bits of XCR0. A guest's
// kernel turns on all that it is offered, and KVM refuses to restore a guest that uses a component which the
// host lacks. Reading XCR0 also covers the components for which /proc/cpuinfo has no flag that we know.
__attribute__((target("xsave"))) uint64_t state_components() {
  return has_cpu_flag("xsave") ? static_cast<uint64_t>(_xgetbv(0)) : 0;
}

}  // namespace

std::optional<std::string> why_virtualization_unavailable() {
  if (has_cpu_flag("vmx") || has_cpu_flag("svm")) return std::nullopt;
  return "the processor offers neither VT-x nor AMD-V; enable it in the firmware, or nested virtualization "
         "if this host is a VM";
}

std::string_view kvm_module() { return has_cpu_flag("svm") ? "kvm_amd" : "kvm_intel"; }

std::string cpu_identity() {
  return fmt::format("{}-{}-{}", cpuinfo_field("vendor_id"), cpuinfo_field("cpu family"),
                     cpuinfo_field("model"));
}

std::vector<std::string> emulated_cpu_features() {
  return {fmt::format("{}{}", kTscRate, (measure_tsc_khz(std::chrono::microseconds(100)) + 500) / 1000)};
}

std::vector<std::string> native_cpu_features() {
  std::vector<std::string> features{fmt::format("vendor={}", cpuinfo_field("vendor_id"))};
  for (const std::string_view flag : split(cpuinfo_field("flags"), ' ')) {
    const auto begins_flag = [&](std::string_view prefix) { return flag.starts_with(prefix); };
    if (std::any_of(kInstructionPrefixes.begin(), kInstructionPrefixes.end(), begins_flag))
      features.emplace_back(flag);
  }
  for (uint64_t components = state_components(); components != 0; components &= components - 1)
    features.push_back(fmt::format("xstate{}", std::countr_zero(components)));
  return features;
}

std::vector<std::string> missing_features(const std::vector<std::string>& needed,
                                          const std::vector<std::string>& ours) {
  std::vector<std::string> missing = needed;
  std::erase_if(missing, [&](const std::string& feature) {
    return feature.starts_with(kTscRate) || std::ranges::find(ours, feature) != ours.end();
  });
  return missing;
}

std::optional<uint64_t> foreign_tsc_mhz(const std::vector<std::string>& needed,
                                        const std::vector<std::string>& ours) {
  const auto wanted = tsc_mhz_among(needed);
  const auto own = tsc_mhz_among(ours);
  if (!wanted || !own) return std::nullopt;
  const uint64_t difference = std::max(*wanted, *own) - std::min(*wanted, *own);
  return difference > *wanted * kTscTolerancePercent / 100 ? wanted : std::nullopt;
}

std::string emulated_kernel_options() {
  // QEMU 7.2 can leave stray bits in EFLAGS after CMPXCHG16B, which the kernel's allocator runs all the time.
  // An interrupt just then kills the guest with a double fault. Programs still see the instruction in CPUID.
  const std::string options = "clearcpuid=cx16";
  // Left to calibrate its clock against an emulated timer, the kernel sometimes hangs.
  return options + fmt::format(" tsc_early_khz={}", measure_tsc_khz(Milliseconds(20)));
}

}  // namespace aenv::arch
