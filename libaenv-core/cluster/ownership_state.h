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
//  1. Its fence is on disk before etcd can say that it is stored, and only a stored VM changes nodes.
//  2. An announced fence is lifted only after a transaction in which etcd says that the VM runs on this node.
//
// This assumes that etcd does not lose what it has committed. The states kUnfenced and kDuplicate are for
// when it does.

#include <vector>

namespace aenv::cluster {

// The file `fence` in a VM's folder. While it exists, the VM cannot resume.
enum class Fence {
  kNone,
  kUnannounced,  // storing has begun, but etcd cannot have heard of it, so the node may lift this by itself
  kAnnounced,    // etcd may have the VM as stored, though not as it is now
  kCurrent,      // etcd has been told of the VM as it is now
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
  kAbsent,     // it is not here, and should not be
  kUnbound,    // it is here, but etcd does not know: a command started it, or etcd lost its data
  kOwned,      // it runs here, or is paused here alone
  kStoring,    // it is fenced, and etcd or the repository lacks its present state
  kStored,     // it is fenced, and any node may take it over
  kUnfenced,   // etcd has it as stored, but it has run here since: etcd was restored from a backup
  kReleased,   // it has moved or been removed, and this node has yet to drop its copy
  kDuplicate,  // it is here and bound to another node: etcd lost changes, and nobody can tell which is newer
  kMissing,    // it is bound to this node, but has no folder here
};

OwnershipState state_of(const Evidence& evidence);

// What else decides a repair.
struct Circumstances {
  bool is_paused = false;  // on request, or asleep
  bool is_asleep = false;
  bool is_overdue = false;
  bool can_move = false;       // it has no volume, and the cluster has a repository
  bool has_profile = false;    // a server started or paused it
  bool was_seen_here = false;  // this process has seen it both bound to this node and in its state directory
  bool is_draining = false;    // this node is draining
};

enum class Repair {
  kBind,         // from kUnbound to kOwned or kStoring
  kMarkRunning,  // from kUnfenced to kOwned
  kStore,        // from kOwned or kStoring to kStored
  kWake,         // from kStoring or kStored to kOwned
  kRemove,       // to kMissing
  kUnbind,       // from kMissing to kAbsent
  kFetch,        // from kMissing to kStored
  kDropCopy,     // from kReleased to kAbsent
  kReport,       // kDuplicate is for an operator to settle
};

// What the reconciler is to do about a VM, in order. Empty if it is as it should be.
std::vector<Repair> repairs_for(const Evidence& evidence, const Circumstances& circumstances);

}  // namespace aenv::cluster
