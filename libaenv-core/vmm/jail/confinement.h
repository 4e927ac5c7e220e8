#pragma once

#include <map>
#include <set>
#include <string>

#include "base/codec.h"
#include "storage/store/settings.h"

namespace aenv::vmm {

// What to do about a part of the confinement that the host does not allow.
enum class Strictness {
  kAuto,    // go without it, as long as the other parts still confine the VMM
  kStrict,  // refuse to start
  kOff,     // confine nothing
};
Strictness strictness_from(const store::Settings& settings);

// The parts of the confinement that a host may forbid.
enum class Safeguard { kNamespaces, kUnprivilegedUser, kSeccomp, kResourceLimits };

// How far a VMM is confined, or must be. A VM's record keeps it, and vm/supervisor/isolation.h says how it
// binds the VM's later VMMs and its forks.
struct Isolation {
  Strictness strictness = Strictness::kOff;
  std::set<Safeguard> safeguards;

  // Returns a copy whose strictness is the stricter of its own and `asked`.
  [[nodiscard]] Isolation at_least(Strictness asked) const;
};
void serialize(Codec& codec, Isolation& isolation);
void serialize(Codec& codec, Strictness& strictness);

// What is in force around a VMM.
struct Confinement {
  // What `aenv-vm inspect` shows, under the keys that aenv-security(7) lists.
  std::map<std::string, std::string> facts;
  Isolation isolation;
};

// The key of the fact that says what a partly confined VMM goes without, and why.
constexpr const char* kShortfallFact = "confinement_shortfall";

}  // namespace aenv::vmm
