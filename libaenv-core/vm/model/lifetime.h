#pragma once

#include <optional>
#include <string>

#include "base/codec.h"
#include "base/deadline.h"

namespace aenv::vm {

enum class Expiry { kPause, kRemove };
Expiry parse_expiry(std::string_view text);
std::string_view to_string(Expiry expiry);

enum class PauseCause { kRequest, kIdle, kDeadline };
std::string_view to_string(PauseCause cause);

// Parses a duration. The word "none" gives zero, which means no limit.
Milliseconds parse_time_limit(std::string_view text);

// A change to a Lifetime. An empty field leaves that part as it is.
struct LifetimeChange {
  std::optional<Milliseconds> ttl;
  std::optional<Expiry> on_ttl;
  std::optional<Milliseconds> idle;

  [[nodiscard]] bool empty() const { return !ttl && !on_ttl && !idle; }
};

// When a VM pauses or ends by itself. A duration of zero is no limit.
struct Lifetime {
  Milliseconds ttl{0};
  Expiry on_ttl = Expiry::kPause;
  // When the `ttl` runs out. This is wall-clock time, so that it stays valid across idle pauses and reboots.
  // It is empty while the countdown is stopped.
  std::optional<std::chrono::sys_time<Milliseconds>> deadline;
  Milliseconds idle{0};
  PauseCause paused_by = PauseCause::kRequest;  // why it last paused

  // A new `ttl` takes effect at the next `start_clock`.
  void apply(const LifetimeChange& change);
  // Starts the countdown by setting the deadline to `ttl` from now, unless there is a deadline already.
  void start_clock();
  // Records why the VM paused, and stops the countdown unless the VM paused for being idle.
  void note_pause(PauseCause cause);
  // Returns the time until the deadline, which is never below zero, or nothing if there is no deadline.
  [[nodiscard]] std::optional<Milliseconds> time_left() const;
  [[nodiscard]] bool expired() const { return time_left() == Milliseconds(0); }
};

void serialize(Codec& codec, Expiry& expiry);
void serialize(Codec& codec, Lifetime& lifetime);
void serialize(Codec& codec, LifetimeChange& change);

}  // namespace aenv::vm
