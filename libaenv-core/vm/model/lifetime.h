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

// A duration, or "none" for zero.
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
  // By the wall clock, so that it holds across idle pauses and reboots. Empty while the clock is stopped.
  std::optional<std::chrono::sys_time<Milliseconds>> deadline;
  Milliseconds idle{0};
  PauseCause paused_by = PauseCause::kRequest;  // why it last paused

  // A new `ttl` takes effect at the next `start_clock`.
  void apply(const LifetimeChange& change);
  // Gives the whole `ttl` from now, if the clock is stopped.
  void start_clock();
  // Only an idle pause leaves the clock running.
  void note_pause(PauseCause cause);
  // Empty without a deadline, and never below zero.
  [[nodiscard]] std::optional<Milliseconds> time_left() const;
  [[nodiscard]] bool expired() const { return time_left() == Milliseconds(0); }
};

void serialize(Codec& codec, Expiry& expiry);
void serialize(Codec& codec, Lifetime& lifetime);
void serialize(Codec& codec, LifetimeChange& change);

}  // namespace aenv::vm
