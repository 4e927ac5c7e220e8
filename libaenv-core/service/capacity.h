#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "base/disk_reserve.h"
#include "service/admission.h"
#include "vm/model/record.h"

namespace aenv::service {

// The memory of the host, or of our container if that has a lower limit.
struct HostMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;

  static HostMemory measure();
};

// A server's Admission. It limits the number of guests, their memory, the use of the disk's reserve and the
// number of builds. VMs that commands on the host have started count too.
class Capacity final : public Admission {
 public:
  static constexpr size_t kMaxBuilds = 4;

  struct Limits {
    std::optional<uint64_t> sandboxes;  // the most sandboxes that may run at once
    // The memory that must stay available; by default a tenth of the host's memory.
    std::optional<uint64_t> reserve_bytes;
    // The limit on all guests' memory sizes together; by default ten times the host's memory.
    std::optional<uint64_t> promised_bytes;
  };
  struct Load {
    uint64_t sandboxes = 0;
    uint64_t promised_bytes = 0;

    Load operator+(Load other) const {
      return {sandboxes + other.sandboxes, promised_bytes + other.promised_bytes};
    }
    Load operator-(Load other) const {
      return {sandboxes - other.sandboxes, promised_bytes - other.promised_bytes};
    }
  };

  Capacity(store::Store store, Limits limits, DiskReserve reserve = {})
      : store_(std::move(store)), limits_(limits), reserve_(reserve) {}

  // Only a few tickets may exist at once, so this may first wait for other starts to finish.
  Ticket admit(uint64_t count, uint64_t memory_bytes_each) override;
  Ticket admit_new(uint64_t count, uint64_t memory_bytes_each) override;
  std::optional<Ticket> try_admit_build() override;
  void check_disk_room(uint64_t growth_bytes) const override;
  void check_disk_room_for_snapshot() const override;

  [[nodiscard]] size_t builds_running() const { return builds_running_; }
  Load running();

  // While the capacity is closed, as during a drain, nothing is admitted. Closing waits for the starts that
  // are under way.
  void close(Deadline deadline);
  void open();

  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] uint64_t max_promised_bytes(const HostMemory& memory) const {
    return limits_.promised_bytes.value_or(10 * memory.total_bytes);
  }
  [[nodiscard]] bool has_memory_for(uint64_t count, const HostMemory& memory) const;

 private:
  struct Guest {
    ProcessId supervisor;
    uint64_t memory_bytes;
  };

  // A count of the guests that were running at one time. Guests whose tickets have been returned since then
  // may be missing from it.
  struct Census {
    Load running;
    Load returned_before;
    Clock::time_point began;
  };

  Census take_census(Clock::time_point not_before);
  void return_ticket(Load load);
  // The caller of the next two functions must hold `mutex_`.
  void free_ticket_slot();
  [[nodiscard]] std::optional<std::string> why_full(Load running, Load starting,
                                                    const HostMemory& memory) const;

  const store::Store store_;
  const Limits limits_;
  const DiskReserve reserve_;
  std::atomic<size_t> builds_running_ = 0;
  // Guards the members below it, so that two starts cannot both be given the last of the room.
  std::mutex mutex_;
  std::condition_variable slot_freed_;
  bool closed_ = false;
  size_t tickets_ = 0;
  Load starting_;
  Load returned_;  // the sum of all tickets that have been returned

  // Keeps several starts from taking a census at once. A census looks at every VM, which is too slow to do
  // under `mutex_`. A thread that needs both mutexes takes this one first.
  std::mutex census_mutex_;
  std::optional<Census> census_;
  std::map<vm::VmId, Guest> known_;
};

}  // namespace aenv::service
