#include "vm/model/lifetime.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "base/wall_time.h"

namespace aenv::vm {
namespace {

constexpr std::array<std::string_view, 3> kCauseNames{"request", "idle", "ttl"};

auto now() { return std::chrono::floor<Milliseconds>(wall_time()); }

}  // namespace

Expiry parse_expiry(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word != "pause" && word != "remove") fail(ErrorCode::kUsage, "'{}' is neither pause nor remove", text);
  return word == "pause" ? Expiry::kPause : Expiry::kRemove;
}

std::string_view to_string(Expiry expiry) { return expiry == Expiry::kPause ? "pause" : "remove"; }

std::string_view to_string(PauseCause cause) { return kCauseNames.at(static_cast<size_t>(cause)); }

Milliseconds parse_time_limit(std::string_view text) {
  if (to_lower(trim(text)) == "none") return {};
  const Milliseconds limit = parse_duration(text);
  if (limit.count() == 0) fail(ErrorCode::kUsage, "'{}' is no time at all; for no limit, write none", text);
  return limit;
}

void Lifetime::apply(const LifetimeChange& change) {
  if (change.ttl) deadline.reset();
  ttl = change.ttl.value_or(ttl);
  on_ttl = change.on_ttl.value_or(on_ttl);
  idle = change.idle.value_or(idle);
}

void Lifetime::start_clock() {
  if (ttl.count() > 0 && !deadline) deadline = now() + ttl;
}

void Lifetime::note_pause(PauseCause cause) {
  paused_by = cause;
  if (cause != PauseCause::kIdle) deadline.reset();
}

std::optional<Milliseconds> Lifetime::time_left() const {
  return deadline ? std::optional(std::max(*deadline - now(), Milliseconds(0))) : std::nullopt;
}

void serialize(Codec& codec, Expiry& expiry) {
  codec.as_text(
      expiry, [](Expiry value) { return to_string(value); }, parse_expiry);
}

// A cause that a later release has added is read as PauseCause::kRequest.
void serialize(Codec& codec, PauseCause& cause) {
  codec.as_text(
      cause, [](PauseCause value) { return to_string(value); },
      [](const std::string& name) {
        const auto* const found = std::ranges::find(kCauseNames, name);
        return found == kCauseNames.end() ? PauseCause::kRequest
                                          : static_cast<PauseCause>(found - kCauseNames.begin());
      });
}

void serialize(Codec& codec, Lifetime& lifetime) {
  codec.defaulted("ttl_ms", lifetime.ttl);
  codec.defaulted("on_ttl", lifetime.on_ttl);
  codec.defaulted("idle_ms", lifetime.idle);
  codec.required("paused_by", lifetime.paused_by);
  std::optional<int64_t> deadline_ms;
  if (lifetime.deadline) deadline_ms = lifetime.deadline->time_since_epoch().count();
  codec.optional("deadline_unix_ms", deadline_ms);
  if (codec.is_reading() && deadline_ms) lifetime.deadline.emplace(Milliseconds(*deadline_ms));
}

void serialize(Codec& codec, LifetimeChange& change) {
  codec.optional("ttl_ms", change.ttl);
  codec.optional("on_ttl", change.on_ttl);
  codec.optional("idle_ms", change.idle);
}

}  // namespace aenv::vm
