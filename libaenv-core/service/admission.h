#pragma once

#include "server/common/node.h"
#include "vm/ops/start.h"

// What every route does before it gives the node more to run.
namespace aenv::server {

// As Capacity::admit, timed as the stage "admit".
Capacity::Ticket admit(Node& node, uint64_t count, uint64_t memory_bytes_each);

// As `admit`, for sandboxes that do not exist yet. Those also need the host's disk to be above its reserve.
Capacity::Ticket admit_new(Node& node, uint64_t count, uint64_t memory_bytes_each);

// A 507 unless the host's disk has that much room above its reserve.
void check_disk_room(const Node& node, uint64_t growth_bytes = 1);
// The reserve is there for snapshots too, but a client's may use only half of it.
void check_disk_room_for_snapshot(const Node& node);

// What a guest of that shape gets, when it is started from the record.
uint64_t memory_for(const Node& node, const vm::Shape& shape, const store::Record& source);

// Throws ClientGone if nobody waits for the reply any more.
void check_client(const Exchange& exchange);

// One of the builds that a node runs at once, whichever route asked for it.
class BuildSlot {
 public:
  static constexpr size_t kMax = 4;

  // Empty if all are taken.
  static std::optional<BuildSlot> try_take(Node& node);

  // No room for a guest of that shape is a 429. None is held, since the build's VMs count once they run.
  void check_room(const vm::Shape& shape) const;

 private:
  struct Release {
    void operator()(Node* node) const { --node->builds_running; }
  };

  explicit BuildSlot(Node& node) : node_(&node) {}

  std::unique_ptr<Node, Release> node_;
};

}  // namespace aenv::server
