#include "cluster/ownership_state.h"

#include "unit/support.h"

namespace aenv::cluster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using State = OwnershipState;

constexpr std::array kFences{Fence::kNone, Fence::kUnannounced, Fence::kAnnounced, Fence::kCurrent};
constexpr std::array kViews{EtcdView::kNothing, EtcdView::kRunningHere, EtcdView::kStoredHere,
                            EtcdView::kElsewhere, EtcdView::kReleased};

using Property = std::function<void(const Evidence&, const Circumstances&, const std::vector<Repair>&)>;

// Goes through all evidence in all circumstances, even those that cannot occur together.
void for_every_case(const Property& check) {
  for (const bool has_copy : {false, true}) {
    for (const Fence fence : kFences) {
      for (const EtcdView etcd : kViews) {
        for (int bits = 0; bits < 128 && !testing::Test::HasFailure(); ++bits) {
          SCOPED_TRACE(fmt::format("copy {}, fence {}, etcd {}, circumstances {:07b}", has_copy,
                                   static_cast<int>(fence), static_cast<int>(etcd), bits));
          const auto bit = [&](int place) { return (bits >> place & 1) != 0; };
          const Evidence evidence{has_copy, fence, etcd};
          const Circumstances vm{bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6)};
          check(evidence, vm, repairs_for(evidence, vm));
        }
      }
    }
  }
}

bool includes(const std::vector<Repair>& repairs, Repair repair) {
  return std::ranges::count(repairs, repair) > 0;
}

TEST(OwnershipStates, AVmThatIsHereHasOneForEachFenceAndViewOfEtcd) {
  using enum OwnershipState;
  // The rows are in the order of kViews, and the columns in that of kFences.
  constexpr State kExpected[5][4] = {{kUnbound, kUnbound, kUnbound, kUnbound},
                                     {kOwned, kStoring, kStoring, kStoring},
                                     {kUnfenced, kStoring, kStoring, kStored},
                                     {kDuplicate, kDuplicate, kDuplicate, kDuplicate},
                                     {kReleased, kReleased, kReleased, kReleased}};
  for (size_t row = 0; row < kViews.size(); ++row) {
    for (size_t column = 0; column < kFences.size(); ++column)
      EXPECT_EQ(state_of({true, kFences[column], kViews[row]}), kExpected[row][column]) << row << column;
  }
}

TEST(OwnershipStates, ForAVmThatIsNotHereOnlyEtcdCounts) {
  using enum OwnershipState;
  constexpr std::array kExpected{kAbsent, kMissing, kMissing, kAbsent, kReleased};
  for (size_t row = 0; row < kViews.size(); ++row) {
    for (const Fence fence : kFences) EXPECT_EQ(state_of({false, fence, kViews[row]}), kExpected[row]) << row;
  }
}

TEST(Repairs, AVmThatIsReleasedOrBoundElsewhereIsNeverWokenStoredOrBound) {
  for_every_case([](const Evidence& evidence, const Circumstances&, const std::vector<Repair>& repairs) {
    if (evidence.etcd == EtcdView::kReleased) EXPECT_THAT(repairs, ElementsAre(Repair::kDropCopy));
    if (evidence.etcd == EtcdView::kElsewhere)
      EXPECT_EQ(repairs, evidence.has_copy ? std::vector{Repair::kReport} : std::vector<Repair>());
  });
}

TEST(Repairs, ACopyIsDeletedOnlyIfItIsReleasedOrOverdue) {
  for_every_case([](const Evidence& evidence, const Circumstances& vm, const std::vector<Repair>& repairs) {
    if (includes(repairs, Repair::kDropCopy)) EXPECT_EQ(evidence.etcd, EtcdView::kReleased);
    if (includes(repairs, Repair::kRemove)) EXPECT_TRUE(vm.is_overdue && evidence.has_copy);
  });
}

TEST(Repairs, AVmThatIsHereIsNeverUnboundOrFetchedOver) {
  for_every_case([](const Evidence& evidence, const Circumstances&, const std::vector<Repair>& repairs) {
    if (includes(repairs, Repair::kUnbind) || includes(repairs, Repair::kFetch))
      EXPECT_FALSE(evidence.has_copy);
  });
}

TEST(Repairs, EtcdIsCorrectedBeforeAnythingElseIsDone) {
  for_every_case([](const Evidence& evidence, const Circumstances&, const std::vector<Repair>& repairs) {
    const bool is_unknown = evidence.has_copy && evidence.etcd == EtcdView::kNothing;
    // Another node could take this VM over while it runs here.
    const bool is_unfenced =
        evidence.has_copy && evidence.etcd == EtcdView::kStoredHere && evidence.fence == Fence::kNone;
    EXPECT_EQ(includes(repairs, Repair::kBind), is_unknown);
    EXPECT_EQ(includes(repairs, Repair::kMarkRunning), is_unfenced);
    if (is_unknown || is_unfenced)
      EXPECT_EQ(repairs.at(0), is_unknown ? Repair::kBind : Repair::kMarkRunning);
  });
}

TEST(Repairs, OnlyAPausedVmThatCanMoveIsStored) {
  for_every_case([](const Evidence& evidence, const Circumstances& vm, const std::vector<Repair>& repairs) {
    if (!includes(repairs, Repair::kStore)) return;
    EXPECT_TRUE(evidence.has_copy && vm.is_paused && vm.can_move && !vm.is_overdue);
    EXPECT_NE(state_of(evidence), State::kStored);
  });
}

TEST(Repairs, OnlyAFencedVmThatSleepsIsWokenAndNeverDuringADrain) {
  for_every_case([](const Evidence& evidence, const Circumstances& vm, const std::vector<Repair>& repairs) {
    if (!includes(repairs, Repair::kWake)) return;
    EXPECT_TRUE(evidence.has_copy && vm.is_asleep && !vm.is_draining && !vm.is_overdue);
    EXPECT_NE(evidence.fence, Fence::kNone);
    EXPECT_EQ(repairs.back(), Repair::kWake);
  });
}

constexpr Evidence kOwnedVm{true, Fence::kNone, EtcdView::kRunningHere};
constexpr Evidence kStoredVm{true, Fence::kCurrent, EtcdView::kStoredHere};
constexpr Circumstances kPausedByServer{.is_paused = true, .can_move = true, .has_profile = true};

TEST(Repairs, AVmThatRunsOrIsStoredNeedsNone) {
  EXPECT_THAT(repairs_for(kOwnedVm, {.can_move = true, .has_profile = true}), IsEmpty());
  EXPECT_THAT(repairs_for(kStoredVm, kPausedByServer), IsEmpty());
}

TEST(Repairs, AStoreThatWasCutShortOrIsOutOfDateIsRepeated) {
  for (const Evidence& evidence : {kOwnedVm, Evidence{true, Fence::kUnannounced, EtcdView::kRunningHere},
                                   Evidence{true, Fence::kCurrent, EtcdView::kRunningHere},
                                   Evidence{true, Fence::kAnnounced, EtcdView::kStoredHere}})
    EXPECT_THAT(repairs_for(evidence, kPausedByServer), ElementsAre(Repair::kStore));
  EXPECT_THAT(repairs_for({true, Fence::kCurrent, EtcdView::kNothing}, kPausedByServer),
              ElementsAre(Repair::kBind, Repair::kStore));
}

TEST(Repairs, AVmThatSleepsOrThatOnlyCommandsHaveTouchedIsNotFenced) {
  EXPECT_THAT(repairs_for(kOwnedVm, {.is_paused = true, .can_move = true}), IsEmpty());
  EXPECT_THAT(
      repairs_for(kOwnedVm, {.is_paused = true, .is_asleep = true, .can_move = true, .has_profile = true}),
      IsEmpty());
}

TEST(Repairs, AVmThatADrainLeftBehindIsWokenOnceTheDrainEnds) {
  Circumstances vm{.is_paused = true, .is_asleep = true, .can_move = true, .is_draining = true};
  EXPECT_THAT(repairs_for(kStoredVm, vm), IsEmpty());
  vm.is_draining = false;
  EXPECT_THAT(repairs_for(kStoredVm, vm), ElementsAre(Repair::kWake));
}

TEST(Repairs, AnOverdueVmIsRemovedWhetherOrNotItIsStored) {
  for (const Evidence& evidence : {kOwnedVm, kStoredVm})
    EXPECT_THAT(repairs_for(evidence, {.is_paused = true, .is_overdue = true}), ElementsAre(Repair::kRemove));
}

TEST(Repairs, AStoredVmWithNoFolderIsFetchedUnlessItWasSeenToGo) {
  const Evidence stored{false, Fence::kNone, EtcdView::kStoredHere};
  EXPECT_THAT(repairs_for(stored, {}), ElementsAre(Repair::kFetch));
  EXPECT_THAT(repairs_for(stored, {.was_seen_here = true}), ElementsAre(Repair::kUnbind));
  EXPECT_THAT(repairs_for({false, Fence::kNone, EtcdView::kRunningHere}, {}), ElementsAre(Repair::kUnbind));
}

}  // namespace
}  // namespace aenv::cluster
