#pragma once

#include <memory>
#include <optional>

namespace aenv::service {

// Decides whether this host takes on more work. This base class admits everything, as for the operator's own
// commands. A server uses Capacity. Thread-safe.
class Admission {
 public:
  // A ticket reserves room on the host until it is destroyed.
  using Ticket = std::shared_ptr<void>;

  virtual ~Admission() = default;

  // Reserves room for guests that are about to run. Once they run they count as running guests, and the
  // ticket can go. Throws kOverloaded if there is no room.
  virtual Ticket admit(uint64_t /*count*/, uint64_t /*memory_bytes_each*/) { return nullptr; }
  // Like `admit`, for VMs that do not exist yet. New VMs also need the disk to have more free space than its
  // reserve.
  virtual Ticket admit_new(uint64_t count, uint64_t memory_bytes_each) {
    return admit(count, memory_bytes_each);
  }
  // Returns nothing if the host already runs as many builds as it allows.
  virtual std::optional<Ticket> try_admit_build() { return Ticket(); }

  // These throw kLowDiskSpace if the disk has too little room above its reserve. The reserve is meant for
  // snapshots, so snapshots may use half of it.
  virtual void check_disk_room(uint64_t /*growth_bytes*/) const {}
  virtual void check_disk_room_for_snapshot() const {}
};

}  // namespace aenv::service
