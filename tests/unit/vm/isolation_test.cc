#include "vm/supervisor/isolation.h"

#include "base/json.h"
#include "unit/support.h"

namespace aenv::vm {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using vmm::Isolation;
using vmm::Safeguard;
using enum vmm::Strictness;

Isolation after(const Isolation& earlier, vmm::Strictness asked, bool waking) {
  return required_isolation(earlier, {.waking = waking, .strictness = asked});
}

TEST(Isolation, StrictHoldsWhoeverAsksForIt) {
  for (const bool waking : {false, true}) {
    for (const vmm::Strictness other : {kAuto, kStrict, kOff}) {
      EXPECT_EQ(after({kStrict, {}}, other, waking).strictness, kStrict);
      EXPECT_EQ(after({other, {}}, kStrict, waking).strictness, kStrict);
    }
  }
}

TEST(Isolation, OnlyACommandThatIsAskedToCanLoosenIt) {
  const Isolation earlier{kAuto, {Safeguard::kNamespaces, Safeguard::kSeccomp, Safeguard::kResourceLimits}};
  EXPECT_EQ(after(earlier, kOff, false).strictness, kOff);
  EXPECT_THAT(after(earlier, kAuto, false).safeguards, IsEmpty());
  EXPECT_EQ(after(earlier, kOff, true).strictness, kAuto);
  EXPECT_THAT(after(earlier, kOff, true).safeguards,
              ElementsAre(Safeguard::kNamespaces, Safeguard::kSeccomp));
}

TEST(Isolation, ARecordThatHasNoneGoesByTheCallersSetting) {
  for (const vmm::Strictness asked : {kAuto, kStrict, kOff})
    EXPECT_EQ(after({}, asked, true).strictness, asked);
}

TEST(Isolation, IsStoredByName) {
  const Json stored = Isolation{kStrict, {Safeguard::kUnprivilegedUser, Safeguard::kSeccomp}};
  EXPECT_EQ(dump_json(stored), R"({"confinement":"strict","safeguards":["unprivileged-user","seccomp"]})");
  EXPECT_EQ(Json(stored.get<Isolation>()), stored);
}

}  // namespace
}  // namespace aenv::vm
