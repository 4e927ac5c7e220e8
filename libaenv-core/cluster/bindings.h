#pragma once

#include <set>

#include "cluster/member.h"
#include "vm/model/record.h"

// Which node has which sandbox. A sandbox changes nodes only while it is stored, and its node may run it
// only after a transaction that ends that state. So two nodes never run one sandbox, whatever their clocks
// say and however long either is cut off.
namespace aenv::cluster {

struct Binding {
  NodeName node;
  // While it is paused and whole in the repository: as which snapshot.
  std::optional<store::RecordId> stored;
  bool was_stored = false;  // so the repository has its last pause
  std::string name;
  std::string request;   // a hash of the key of the request that made it
  uint64_t attempt = 0;  // of that request
  Revision revision{};

  static Binding decode(const KeyValue& pair);
};

void serialize(Codec& codec, Binding& binding);

constexpr std::string_view kBindingsPrefix = "sandboxes/";

// Each change is made only if `current` still is, and says whether it was.
class Bindings {
 public:
  explicit Bindings(Etcd& etcd) : etcd_(etcd) {}

  std::optional<Binding> find(const vm::VmId& id);
  std::optional<vm::VmId> find_name(const std::string& name);
  std::optional<vm::VmId> find_request(const std::string& request);
  // At most a few.
  std::vector<vm::VmId> find_prefix(const std::string& digits);

  // False if the ID, the name or the request has a sandbox already.
  bool add(const vm::VmId& id, const Binding& binding);
  // `migration_record` is what another node needs besides the snapshot.
  bool mark_stored(const vm::VmId& id, const Binding& current, const store::RecordId& snapshot,
                   const std::string& migration_record);
  bool mark_running(const vm::VmId& id, const Binding& current);
  // Before a node makes a copy, so that it drops that again unless `move` follows.
  bool prepare_move(const vm::VmId& id, const Binding& current, const NodeName& to);
  // Of one that is stored. Its node is left word to drop its copy.
  bool move(const vm::VmId& id, const Binding& current, const NodeName& to,
            const std::string& migration_record);
  // Its node is left word too, until it calls `acknowledge`; unless that is `remover`. Its last pause
  // becomes garbage.
  bool remove(const vm::VmId& id, const Binding& current, const NodeName& remover);
  // For one whose node has gone. Its last pause is kept, and it is bound again if the node returns.
  bool forget(const vm::VmId& id, const Binding& current);

  struct Holding {
    bool gone = false;  // it has moved or been removed
    bool stored = false;
    Revision revision{};
  };
  std::map<vm::VmId, Holding> holdings(const NodeName& node);
  std::set<NodeName> nodes_with_stored();
  std::optional<Holding> holding(const NodeName& node, const vm::VmId& id);
  void acknowledge(const NodeName& node, const vm::VmId& id, const Holding& holding);

  std::optional<std::string> migration_record(const NodeName& node, const vm::VmId& id);
  std::vector<std::string> migration_records(const NodeName& node);

 private:
  std::optional<vm::VmId> follow(const std::string& key);

  Etcd& etcd_;
};

// The ID with which a key ends.
std::optional<vm::VmId> sandbox_in(std::string_view key);

}  // namespace aenv::cluster
