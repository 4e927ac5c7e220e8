#include "vmm/confinement.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/text.h"

namespace aenv::vmm {
namespace {

// In the order of the enumerations.
constexpr std::array<std::string_view, 3> kStrictnessNames{"auto", "strict", "off"};
constexpr std::array<std::string_view, 4> kSafeguardNames{"namespaces", "unprivileged-user", "seccomp",
                                                          "resource-limits"};

Strictness parse_strictness(const std::string& text) {
  const auto* const found = std::ranges::find(kStrictnessNames, to_lower(trim(text)));
  if (found == kStrictnessNames.end()) fail(ErrorKind::kUsage, "'{}' is not one of auto, strict, off", text);
  return static_cast<Strictness>(found - kStrictnessNames.begin());
}

}  // namespace

Strictness strictness_from(const store::Settings& settings) {
  return settings.find("confinement").value_or(store::Setting{"auto", {}}).as(parse_strictness);
}

Isolation Isolation::at_least(Strictness asked) const {
  const bool is_stricter = strictness == Strictness::kOff || asked == Strictness::kStrict;
  return {is_stricter ? asked : strictness, safeguards};
}

void to_json(Json& json, const Isolation& isolation) {
  json["confinement"] = kStrictnessNames.at(static_cast<size_t>(isolation.strictness));
  Json& names = json["safeguards"] = Json::array();
  for (const Safeguard safeguard : isolation.safeguards)
    names.push_back(kSafeguardNames.at(static_cast<size_t>(safeguard)));
}

void from_json(const Json& json, Isolation& isolation) {
  isolation = {parse_strictness(json.at("confinement").get<std::string>()), {}};
  const auto names = json.at("safeguards").get<std::vector<std::string>>();
  for (size_t i = 0; i < kSafeguardNames.size(); ++i) {
    if (std::ranges::count(names, kSafeguardNames[i]) > 0)
      isolation.safeguards.insert(static_cast<Safeguard>(i));
  }
}

}  // namespace aenv::vmm
