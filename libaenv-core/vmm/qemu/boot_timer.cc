#include "vmm/qemu/boot_timer.h"

#include <algorithm>
#include <thread>

#include "base/json.h"
#include "base/text.h"

namespace aenv::vmm {
namespace {

constexpr int kMaxBoots = 6;
constexpr Milliseconds kTimerPollInterval{20};
// If the timer has a count but stays masked for this long, the guest's kernel has disabled it.
constexpr Milliseconds kMaxCalibrationTime{2000};
// Bits of the local APIC's timer register.
constexpr uint64_t kMasked = 1 << 16, kPeriodic = 1 << 17;
// What the timer counts in a tick at 250 Hz, as most kernels have. QEMU's timer runs at 1 GHz, divided by 16.
constexpr uint64_t kUsualTick = 250'000;

std::optional<uint64_t> number_after(std::string_view text, std::string_view label, int base) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + label.size());
  return parse_unsigned(text.substr(0, text.find_first_of(" \r\n")), base);
}

bool is_within(uint64_t count, uint64_t expected, uint64_t percent) {
  return std::max(count, expected) - std::min(count, expected) <= expected * percent / 100;
}

// Returns the timer count that the kernel has calibrated as one tick, or nothing if it has given the timer
// up.
std::optional<uint64_t> await_tick(Qmp& qmp, Deadline deadline) {
  for (Deadline given_up = Deadline::never();;) {
    std::this_thread::sleep_for(kTimerPollInterval);
    const bool overdue = given_up.passed();
    const Json reply = qmp.execute("human-monitor-command", {{"command-line", "info lapic"}}, deadline);
    const std::string text = reply.is_string() ? reply.get<std::string>() : "";
    const auto mode = number_after(text, "LVTT\t 0x", 16);
    const auto count = number_after(text, "initial_count = ", 10);
    // A QEMU that formats its answer differently boots unwatched, and so does a kernel that is past its
    // periodic ticks.
    if (!mode || !count) return kUsualTick;
    if (*count != 0 && (*mode & kMasked) == 0) return (*mode & kPeriodic) != 0 ? *count : kUsualTick;
    if (*count != 0 && overdue) return std::nullopt;
    given_up = *count == 0 ? Deadline::never() : std::min(given_up, Deadline::after(kMaxCalibrationTime));
    if (deadline.passed()) throw Error(ErrorCode::kNoAnswer, "the guest did not start its timer");
  }
}

}  // namespace

void ensure_timer_calibrated(Qmp& qmp, Deadline deadline) {
  uint64_t last_tick = 0;
  for (int boots = 1;; ++boots) {
    const auto tick = await_tick(qmp, deadline);
    // A kernel that is built for a rate other than 250 Hz has another count. That count is accepted once two
    // boots in a row agree on it.
    if (tick && (is_within(*tick, kUsualTick, 20) || is_within(*tick, last_tick, 3) || boots == kMaxBoots))
      return;
    if (boots == kMaxBoots)
      fail(ErrorCode::kFailed, "the host is too busy for an emulated guest to set up its timer");
    last_tick = tick.value_or(0);
    // A reset normally ends QEMU, so allow just this one.
    qmp.post("set-action", {{"reboot", "reset"}}, deadline);
    qmp.post("system_reset", {}, deadline);
    qmp.execute("set-action", {{"reboot", "shutdown"}}, deadline);
  }
}

}  // namespace aenv::vmm
