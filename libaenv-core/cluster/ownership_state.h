#pragma once

// Which node owns a VM, as a state machine with no I/O. EtcdOwnership gathers the evidence and makes the
// transitions.
//
//             bind              pause on request           etcd commits
//   kUnbound ------> kOwned ----------------------> kStoring ----------> kStored
//                      ^       or drain: fence it                          | |
//                      +------------------- claim -------------------------+ | another node adopts it,
//                                                                            v or a client removes it
//                                            kAbsent <-- drop the copy -- kReleased
//
// Two rules keep a VM from ever running twice, whatever the nodes' clocks say and however long one is cut
// off:
//  1. A VM's fence is on disk before etcd can say that the VM is stored, and only a stored VM changes nodes.
//  2. An announced fence is lifted only after a transaction in which etcd says that the VM runs on this node.
//
// These rules assume that etcd does not lose what it has committed. The states kUnfenced and kDuplicate arise
// only if etcd does lose data.

#include <vector>

namespace aenv::cluster {

// The state of the file `fence` in a VM's folder. While the file exists, the VM cannot resume.
enum class Fence {
  kNone,
  kUnannounced,  // storing has begun, but etcd has not been told, so the node may lift the fence alone
  kAnnounced,    // etcd may have the VM as stored, but perhaps with an outdated record or profile
  kCurrent,      // etcd has been given the VM's present record and profile
};

// What etcd says of a VM, as one node sees it.
enum class EtcdView {
  kNothing,
  kRunningHere,  // bound to this node, and not stored
  kStoredHere,
  kElsewhere,  // bound to another node
  kReleased,   // this node has a tombstone for the VM: it has moved or been removed
};

struct Evidence {
  bool has_copy = false;  // the VM's folder is in this node's state directory
  Fence fence = Fence::kNone;
  EtcdView etcd = EtcdView::kNothing;
};

enum class OwnershipState {
  kAbsent,     // the VM is not here, and should not be
  kUnbound,    // the VM is here but has no binding: a command started it, or etcd lost its data
  kOwned,      // the VM is bound here and not fenced: it runs, or is paused but not stored
  kStoring,    // the VM is fenced, and etcd or the repository lacks its present state
  kStored,     // the VM is fenced, and any node may take it over
  kUnfenced,   // etcd has the VM as stored, but it has run here since: etcd was restored from a backup
  kReleased,   // the VM has moved or been removed, and this node has yet to drop its copy
  kDuplicate,  // the VM is here but bound to another node: etcd lost changes, so either copy may be newer
  kMissing,    // the VM is bound to this node, but has no folder here
};

OwnershipState state_of(const Evidence& evidence);

// The facts about a VM and its node, besides the Evidence, that decide which repairs the VM needs.
struct Circumstances {
  bool is_paused = false;  // the VM was paused on request, or is asleep
  bool is_asleep = false;
  bool is_overdue = false;
  bool can_move = false;       // the cluster has a repository, and nothing ties the VM to this node
  bool has_profile = false;    // a server started or paused the VM
  bool was_seen_here = false;  // this process has seen the VM bound to this node with its folder present
  bool is_draining = false;    // this node is draining
};

enum class Repair {
  kBind,         // from kUnbound to kOwned or kStoring
  kMarkRunning,  // from kUnfenced to kOwned
  kStore,        // from kOwned or kStoring to kStored
  kWake,         // from kStoring or kStored to kOwned
  kRemove,       // removes an overdue VM, which is then kMissing
  kUnbind,       // from kMissing to kAbsent
  kFetch,        // from kMissing to kStored
  kDropCopy,     // from kReleased to kAbsent
  kReport,       // reports a kDuplicate VM, since an operator must choose which copy to remove
};

// Returns the repairs that the reconciler must make to a VM, in order. The list is empty if the VM needs
// none.
std::vector<Repair> repairs_for(const Evidence& evidence, const Circumstances& circumstances);

}  // namespace aenv::cluster
