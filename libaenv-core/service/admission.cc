#include "service/admission.h"

#include "server/e2b/templates.h"

namespace aenv::server {

Capacity::Ticket admit(Node& node, uint64_t count, uint64_t memory_bytes_each) {
  return node.metrics.stage("admit", [&] { return node.capacity.admit(count, memory_bytes_each); });
}

Capacity::Ticket admit_new(Node& node, uint64_t count, uint64_t memory_bytes_each) {
  if (node.disk_reserve.room_bytes(DiskSpace::of(node.store.root())) == 0)
    refuse(429, "the node is full: its disk has no more free space than the setting disk-reserve keeps");
  return admit(node, count, memory_bytes_each);
}

void check_disk_room(const Node& node, uint64_t growth_bytes) {
  node.disk_reserve.check(DiskSpace::of(node.store.root()), growth_bytes);
}

void check_disk_room_for_snapshot(const Node& node) {
  const DiskSpace space = DiskSpace::of(node.store.root());
  if (space.free_bytes < node.disk_reserve.size_bytes(space) / 2) node.disk_reserve.check(space, 1);
}

uint64_t memory_for(const Node& node, const vm::Shape& shape, const store::Record& source) {
  return shape.memory_bytes.value_or(shape_of(node, source).memory_bytes);
}

void check_client(const Exchange& exchange) {
  http::await_unless_gone(-1, 0, exchange.stream().fd(), Deadline::after({}));
}

std::optional<BuildSlot> BuildSlot::try_take(Node& node) {
  for (size_t running = node.builds_running; running < kMax;) {
    if (node.builds_running.compare_exchange_weak(running, running + 1)) return BuildSlot(node);
  }
  return std::nullopt;
}

void BuildSlot::check_room(const vm::Shape& shape) const {
  check_disk_room(*node_);
  node_->capacity.admit(1, memory_for(*node_, shape, {}));
}

}  // namespace aenv::server
