#include "cluster/ownership_state.h"

namespace aenv::cluster {
namespace {

// Adds the repairs for a VM that has a copy on this node, and is bound to this node or about to be.
void add_upkeep(std::vector<Repair>& repairs, const Evidence& evidence, const Circumstances& vm) {
  if (vm.is_overdue) return repairs.push_back(Repair::kRemove);
  const bool is_fenced = evidence.fence != Fence::kNone;
  // A paused VM with no fence and no profile has been used only by commands on this host. It is not stored,
  // since the fence would keep those commands from resuming it.
  const bool is_to_be_stored =
      is_fenced ? state_of(evidence) != OwnershipState::kStored : !vm.is_asleep && vm.has_profile;
  if (vm.is_paused && vm.can_move && is_to_be_stored) repairs.push_back(Repair::kStore);
  // A VM that is both fenced and asleep was stored by a drain that found no other node for it. The fence
  // keeps it from waking on demand, so the reconciler wakes it once the drain is over.
  if (is_fenced && vm.is_asleep && !vm.is_draining) repairs.push_back(Repair::kWake);
}

}  // namespace

OwnershipState state_of(const Evidence& evidence) {
  using enum OwnershipState;
  switch (evidence.etcd) {
    case EtcdView::kReleased:
      return kReleased;
    case EtcdView::kNothing:
      return evidence.has_copy ? kUnbound : kAbsent;
    case EtcdView::kElsewhere:
      return evidence.has_copy ? kDuplicate : kAbsent;
    case EtcdView::kRunningHere:
      if (!evidence.has_copy) return kMissing;
      return evidence.fence == Fence::kNone ? kOwned : kStoring;
    case EtcdView::kStoredHere:
      break;
  }
  if (!evidence.has_copy) return kMissing;
  if (evidence.fence == Fence::kNone) return kUnfenced;
  return evidence.fence == Fence::kCurrent ? kStored : kStoring;
}

std::vector<Repair> repairs_for(const Evidence& evidence, const Circumstances& circumstances) {
  std::vector<Repair> repairs;
  switch (state_of(evidence)) {
    case OwnershipState::kAbsent:
      return {};
    case OwnershipState::kReleased:
      return {Repair::kDropCopy};
    case OwnershipState::kDuplicate:
      return {Repair::kReport};
    case OwnershipState::kMissing:
      // If this process has never seen the VM's folder, nobody may have meant to remove the VM: the node's
      // disk may have been replaced. A stored VM is then fetched again instead of being unbound.
      return {evidence.etcd == EtcdView::kStoredHere && !circumstances.was_seen_here ? Repair::kFetch
                                                                                     : Repair::kUnbind};
    case OwnershipState::kUnbound:
      repairs.push_back(Repair::kBind);
      break;
    case OwnershipState::kUnfenced:
      repairs.push_back(Repair::kMarkRunning);
      break;
    case OwnershipState::kOwned:
    case OwnershipState::kStoring:
    case OwnershipState::kStored:
      break;
  }
  add_upkeep(repairs, evidence, circumstances);
  return repairs;
}

}  // namespace aenv::cluster
