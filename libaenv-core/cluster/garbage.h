#pragma once

#include "base/wall_time.h"
#include "cluster/member.h"
#include "cluster/repository.h"

// Tracks which of the repository's tags may be removed. A node lists a tag in etcd, as a GarbageEntry, before
// it first pushes the tag, and the transaction that ends the tag's last use lists it again. The entry stays
// until the tag has been removed, so neither a crash nor a failed removal leaks a tag. A tag that is not
// listed is never removed: it may be a user's, or belong to another cluster that shares the repository.
namespace aenv::cluster {

struct GarbageEntry {
  // The tag is not removed before this time, since its push may still be under way.
  WallTime not_before{};
  // The tag is needed while any of these VMs exists.
  std::vector<vm::VmId> readers;
  // The tag is needed while this node is a member or may have running sandboxes.
  std::optional<NodeName> node;

  static GarbageEntry for_push();
};

void serialize(Codec& codec, GarbageEntry& entry);

std::string garbage_key(const std::string& tag);
// This key exists while the repository keeps, as a template, the last pause of a sandbox whose binding
// Bindings::forget has removed.
std::string last_pause_key(const vm::VmId& id);

// Thread-safe, and safe on several nodes at once.
class Garbage {
 public:
  Garbage(Etcd& etcd, const ClusterRepository& repository) : etcd_(etcd), repository_(repository) {}

  // Lists a tag as a candidate for removal, and returns the entry's revision.
  Revision add(const std::string& tag, const GarbageEntry& entry);

  struct Listed {
    Revision revision{};
    bool is_new = false;  // there was no entry before, so no removal of the tag can be under way
  };
  // Lists the tag of a template, which several nodes may push at once. The nodes share one entry, because a
  // node must push again whenever another node rewrites the entry.
  Listed add_for_push(const std::string& tag);
  // Removes the tag's entry, unless the entry has changed since that revision.
  void remove_entry(const std::string& tag, Revision revision);

  // Removes a listed tag now, unless the tag is needed. A failure is logged as a warning, and `sweep` tries
  // again later.
  void try_remove(const std::string& tag, Progress& log);
  // Removes every listed tag that is not needed. If a removal fails, the other tags are still tried before
  // the failure is thrown.
  void sweep();

  // Whether a client may start this tag as a template. A tag that the nodes have made may be started only
  // while the sandbox or template that it stands for exists.
  bool may_start(const std::string& tag);

 private:
  void remove_unless_needed(const KeyValue& pair);
  void remove_template_tag(const KeyValue& pair, const store::RecordId& id);
  bool is_needed(const std::string& tag, const GarbageEntry& entry);

  Etcd& etcd_;
  const ClusterRepository& repository_;
};

}  // namespace aenv::cluster
