#include "vmm/jail/confinement.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace aenv::vmm {
namespace {

// In the order of the enumerations.
constexpr std::array<std::string_view, 3> kStrictnessNames{"auto", "strict", "off"};
constexpr std::array<std::string_view, 4> kSafeguardNames{"namespaces", "unprivileged-user", "seccomp",
                                                          "resource-limits"};

Strictness parse_strictness(const std::string& text) {
  const auto* const found = std::ranges::find(kStrictnessNames, to_lower(trim(text)));
  if (found == kStrictnessNames.end()) fail(ErrorCode::kUsage, "'{}' is not one of auto, strict, off", text);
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

void serialize(Codec& codec, Isolation& isolation) {
  std::string strictness(kStrictnessNames.at(static_cast<size_t>(isolation.strictness)));
  std::vector<std::string> names;
  for (const Safeguard safeguard : isolation.safeguards)
    names.emplace_back(kSafeguardNames.at(static_cast<size_t>(safeguard)));
  codec.required("confinement", strictness);
  codec.required("safeguards", names);
  if (!codec.is_reading()) return;
  // A later release may have stored safeguards that this one does not know. They are ignored.
  isolation = {parse_strictness(strictness), {}};
  for (size_t i = 0; i < kSafeguardNames.size(); ++i) {
    if (std::ranges::count(names, kSafeguardNames[i]) > 0)
      isolation.safeguards.insert(static_cast<Safeguard>(i));
  }
}

void serialize(Codec& codec, Strictness& strictness) {
  int number = static_cast<int>(strictness);
  codec.visit(number);
  if (codec.is_reading()) strictness = static_cast<Strictness>(number);
}

}  // namespace aenv::vmm
