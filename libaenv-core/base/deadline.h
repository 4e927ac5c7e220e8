#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace aenv {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

// The moment at which a wait gives up.
class Deadline {
 public:
  static Deadline after(Clock::duration limit) { return Deadline(Clock::now() + limit); }
  static Deadline never() { return Deadline(Clock::time_point::max()); }

  [[nodiscard]] bool passed() const { return Clock::now() >= at_; }
  [[nodiscard]] Clock::time_point time() const { return at_; }
  // The time that is left, as poll(2) takes it: rounded up, and -1 for never.
  [[nodiscard]] int poll_timeout_ms() const {
    if (at_ == Clock::time_point::max()) return -1;
    const auto left = std::chrono::ceil<Milliseconds>(at_ - Clock::now()).count();
    return static_cast<int>(std::clamp<Milliseconds::rep>(left, 0, INT_MAX));
  }

  auto operator<=>(const Deadline&) const = default;

 private:
  explicit Deadline(Clock::time_point at) : at_(at) {}
  Clock::time_point at_;
};

inline double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

}  // namespace aenv
