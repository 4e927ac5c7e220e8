#pragma once

#include <optional>
#include <string>

#include "base/deadline.h"
#include "base/json_fwd.h"

namespace aenv::vm {

enum class Expiry { kPause, kRemove };
Expiry parse_expiry(std::string_view text);
std::string_view to_string(Expiry expiry);

enum class PauseCause { kRequest, kIdle, kDeadline };
std::string_view to_string(PauseCause cause);

// A duration, or "none" for zero.
Milliseconds parse_time_limit(std::string_view text);

// What a user asks for. Whatever is empty stays as it is.
struct LifetimeChange {
  std::optional<Milliseconds> ttl;
  std::optional<Expiry> on_ttl;
  std::optional<Milliseconds> idle;
};

// When a VM pauses or ends by itself. A duration of zero is no limit.
struct Lifetime {
  Milliseconds ttl{0};
  Expiry on_ttl = Expiry::kPause;
  // By the wall clock, so that it holds across idle pauses and reboots. Empty while the clock is stopped.
  std::optional<std::chrono::sys_time<Milliseconds>> deadline;
  Milliseconds idle{0};
  PauseCause paused_by = PauseCause::kRequest;  // the last time

  // A new `ttl` takes effect at the next `wind`.
  void apply(const LifetimeChange& change);
  // Gives the whole `ttl` from now, if the clock is stopped.
  void wind();
  // Only an idle pause leaves the clock running.
  void note_pause(PauseCause cause);
  // Empty without a deadline, and never below zero.
  [[nodiscard]] std::optional<Milliseconds> time_left() const;
  [[nodiscard]] bool expired() const { return time_left() == Milliseconds(0); }
};

void to_json(Json& json, const Lifetime& lifetime);
void from_json(const Json& json, Lifetime& lifetime);
void to_json(Json& json, const LifetimeChange& change);
void from_json(const Json& json, LifetimeChange& change);

}  // namespace aenv::vm
