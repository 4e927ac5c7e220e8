#pragma once

#include "base/wall_time.h"
#include "cluster/member.h"
#include "cluster/repository.h"

// Which of the repository's tags may go. A node lists a tag in etcd before it first pushes it, and the
// transaction that ends its last use lists it again. The entry stays until the tag has been removed, so
// neither a crash nor a failed removal leaks one. A tag that is not listed is never removed: it may be a
// user's, or belong to another cluster that shares the repository.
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
// This key exists while the last pause of a forgotten sandbox is kept as a template.
std::string last_pause_key(const vm::VmId& id);

// Thread-safe, and safe on several nodes at once.
class Garbage {
 public:
  Garbage(Etcd& etcd, const ClusterRepository& repository) : etcd_(etcd), repository_(repository) {}

  // Lists a tag as one that may go, and returns the entry's revision.
  Revision list(const std::string& tag, const GarbageEntry& entry);

  struct Listed {
    Revision revision{};
    bool is_new = false;  // there was no entry before, so no removal of the tag can be under way
  };
  // Lists the tag of a template, which several nodes may push at once. They share one entry, since each would
  // make the others push again by rewriting it.
  Listed list_for_push(const std::string& tag);
  // Removes the tag's entry, unless the entry has changed since that revision.
  void unlist(const std::string& tag, Revision revision);

  // Removes a listed tag now, unless it is needed. A failure is a warning, and is left to `sweep`.
  void try_remove(const std::string& tag, Progress& log);
  // Removes every listed tag that is not needed. It tries them all before it throws a failure.
  void sweep();

  // Whether a client may start this tag as a template. Our own tags start only while what they hold exists.
  bool may_start(const std::string& tag);

 private:
  void remove_unless_needed(const KeyValue& pair);
  void remove_template_tag(const KeyValue& pair, const store::RecordId& id);
  bool is_needed(const std::string& tag, const GarbageEntry& entry);

  Etcd& etcd_;
  const ClusterRepository& repository_;
};

}  // namespace aenv::cluster
