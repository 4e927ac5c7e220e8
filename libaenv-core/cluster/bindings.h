#pragma once

#include <set>

#include "cluster/member.h"
#include "vm/model/record.h"

// etcd's record of which node has which sandbox. A sandbox changes nodes only while it is stored, and its
// node may run it again only after a transaction has marked it as no longer stored. Two nodes therefore never
// run one sandbox, whatever their clocks say and however long either is cut off.
//
// Each sandbox has these keys, which change together in transactions:
// - sandboxes/ID is its Binding.
// - vm-names/NAME and requests/HASH hold its ID, and keep its name and its idempotency key unique.
// - held/NODE/ID is a Holding, so that a node can list its own sandboxes. When the sandbox moves or is
//   removed, this key becomes a tombstone. The tombstone tells the node to drop its copy, and stays until the
//   node has done so.
// - passports/NODE/ID is its MigrationRecord, while it is stored.
namespace aenv::cluster {

struct Binding {
  NodeName node;
  // The snapshot in the repository that holds the sandbox, while it is paused and stored.
  std::optional<store::RecordId> stored;
  // True once the sandbox has been stored, after which the repository has the snapshot of its last pause.
  bool was_stored = false;
  std::string name;
  std::string request;   // a hash of the idempotency key of the request that made the sandbox
  uint64_t attempt = 0;  // which attempt at that request made the sandbox
  Revision revision{};

  static Binding decode(const KeyValue& pair);
};

void serialize(Codec& codec, Binding& binding);

constexpr std::string_view kBindingsPrefix = "sandboxes/";

// Reads and changes bindings. A method that takes `current` makes its change only if the binding in etcd is
// still `current`, and returns whether it made the change.
class Bindings {
 public:
  explicit Bindings(Etcd& etcd) : etcd_(etcd) {}

  std::optional<Binding> find(const vm::VmId& id);
  std::optional<vm::VmId> find_name(const std::string& name);
  std::optional<vm::VmId> find_request(const std::string& request);
  // The sandboxes whose IDs begin with these digits, or only a few of them if there are many.
  std::vector<vm::VmId> find_prefix(const std::string& digits);

  // Returns false if another sandbox already has this ID, name or idempotency key.
  bool add(const vm::VmId& id, const Binding& binding);
  // `migration_record` is what another node needs, besides the snapshot, to take the sandbox over.
  bool mark_stored(const vm::VmId& id, const Binding& current, const store::RecordId& snapshot,
                   const std::string& migration_record);
  bool mark_running(const vm::VmId& id, const Binding& current);
  // Call this before the node `to` makes its copy of the sandbox. It leaves a tombstone for that node, so
  // that the node drops the copy again unless `move` follows.
  bool prepare_move(const vm::VmId& id, const Binding& current, const NodeName& to);
  // Moves a stored sandbox, and leaves a tombstone for its former node.
  bool move(const vm::VmId& id, const Binding& current, const NodeName& to,
            const std::string& migration_record);
  // Removes a sandbox, and leaves a tombstone for its node unless that node is `remover`. The repository's
  // tag for the sandbox's last pause is listed as garbage.
  bool remove(const vm::VmId& id, const Binding& current, const NodeName& remover);
  // Removes the binding of a sandbox whose node has gone, and leaves no tombstone. The repository keeps the
  // snapshot of the sandbox's last pause. If the node returns, it binds the sandbox again.
  bool forget(const vm::VmId& id, const Binding& current);

  struct Holding {
    bool gone = false;  // this is a tombstone: the sandbox has moved or been removed
    bool stored = false;
    Revision revision{};
  };
  std::map<vm::VmId, Holding> holdings(const NodeName& node);
  std::set<NodeName> nodes_with_stored();
  std::optional<Holding> holding(const NodeName& node, const vm::VmId& id);
  // Call this once the node has dropped its copy. It removes the tombstone, unless the key has changed since
  // `holding` was read.
  void acknowledge(const NodeName& node, const vm::VmId& id, const Holding& holding);

  std::optional<std::string> migration_record(const NodeName& node, const vm::VmId& id);
  std::vector<std::string> migration_records(const NodeName& node);

 private:
  std::optional<vm::VmId> follow(const std::string& key);

  Etcd& etcd_;
};

// Returns the sandbox ID at the end of an etcd key.
std::optional<vm::VmId> sandbox_in(std::string_view key);

}  // namespace aenv::cluster
