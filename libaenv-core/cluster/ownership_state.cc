#include "cluster/ownership_state.h"

namespace aenv::cluster {
namespace {

// Adds the repairs of a VM that is here, and bound here or about to be.
void add_upkeep(std::vector<Repair>& repairs, const Evidence& evidence, const Circumstances& vm) {
  if (vm.is_overdue) return repairs.push_back(Repair::kRemove);
  const bool is_fenced = evidence.fence != Fence::kNone;
  // A VM that only commands on this host have touched is left for a command to resume.
  const bool is_to_be_stored =
      is_fenced ? state_of(evidence) != OwnershipState::kStored : !vm.is_asleep && vm.has_profile;
  if (vm.is_paused && vm.can_move && is_to_be_stored) repairs.push_back(Repair::kStore);
  // A drain has fenced the VM and found no other node for it. A fenced VM cannot wake by itself.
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
      // Unless we have seen the VM here, we cannot tell that anybody meant to remove it. The disk may have
      // been replaced.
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
