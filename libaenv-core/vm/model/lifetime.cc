#include "vm/model/lifetime.h"

#include <array>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "base/wall_time.h"

namespace aenv::vm {
namespace {

constexpr std::array<std::string_view, 3> kCauseNames{"request", "idle", "ttl"};

auto now() { return std::chrono::floor<Milliseconds>(wall_time()); }

std::optional<Milliseconds> duration_field(const Json& json, const char* key) {
  const auto count = optional_field<int64_t>(json, key);
  return count ? std::optional(Milliseconds(*count)) : std::nullopt;
}

}  // namespace

Expiry parse_expiry(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word != "pause" && word != "remove") fail(ErrorKind::kUsage, "'{}' is neither pause nor remove", text);
  return word == "pause" ? Expiry::kPause : Expiry::kRemove;
}

std::string_view to_string(Expiry expiry) { return expiry == Expiry::kPause ? "pause" : "remove"; }

std::string_view to_string(PauseCause cause) { return kCauseNames.at(static_cast<size_t>(cause)); }

Milliseconds parse_time_limit(std::string_view text) {
  if (to_lower(trim(text)) == "none") return {};
  const Milliseconds limit = parse_duration(text);
  if (limit.count() == 0) fail(ErrorKind::kUsage, "'{}' is no time at all; for no limit, write none", text);
  return limit;
}

void Lifetime::apply(const LifetimeChange& change) {
  if (change.ttl) deadline.reset();
  ttl = change.ttl.value_or(ttl);
  on_ttl = change.on_ttl.value_or(on_ttl);
  idle = change.idle.value_or(idle);
}

void Lifetime::wind() {
  if (ttl.count() > 0 && !deadline) deadline = now() + ttl;
}

void Lifetime::note_pause(PauseCause cause) {
  paused_by = cause;
  if (cause != PauseCause::kIdle) deadline.reset();
}

std::optional<Milliseconds> Lifetime::time_left() const {
  return deadline ? std::optional(std::max(*deadline - now(), Milliseconds(0))) : std::nullopt;
}

void to_json(Json& json, const Lifetime& lifetime) {
  json = LifetimeChange{lifetime.ttl, lifetime.on_ttl, lifetime.idle};
  if (lifetime.deadline) json["deadline_unix_ms"] = lifetime.deadline->time_since_epoch().count();
  json["paused_by"] = to_string(lifetime.paused_by);
}

void from_json(const Json& json, Lifetime& lifetime) {
  lifetime.apply(json.get<LifetimeChange>());
  if (const auto time = duration_field(json, "deadline_unix_ms")) lifetime.deadline.emplace(*time);
  const auto* const cause = std::ranges::find(kCauseNames, json.at("paused_by").get<std::string>());
  if (cause != kCauseNames.end()) lifetime.paused_by = static_cast<PauseCause>(cause - kCauseNames.begin());
}

void to_json(Json& json, const LifetimeChange& change) {
  json = Json::object();
  if (change.ttl) json["ttl_ms"] = change.ttl->count();
  if (change.on_ttl) json["on_ttl"] = to_string(*change.on_ttl);
  if (change.idle) json["idle_ms"] = change.idle->count();
}

void from_json(const Json& json, LifetimeChange& change) {
  change.ttl = duration_field(json, "ttl_ms");
  if (const auto word = optional_field<std::string>(json, "on_ttl")) change.on_ttl = parse_expiry(*word);
  change.idle = duration_field(json, "idle_ms");
}

}  // namespace aenv::vm
