#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "base/disk_reserve.h"
#include "service/admission.h"
#include "vm/model/record.h"

namespace aenv::service {

// Of the host, or of our container where that has less.
struct HostMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;

  static HostMemory measure();
};

// A server's admission: by the number of guests, their memory, the disk's reserve and the number of builds.
// VMs that commands on the host have started count too.
class Capacity final : public Admission {
 public:
  static constexpr size_t kMaxBuilds = 4;

  struct Limits {
    std::optional<uint64_t> sandboxes;       // that run at once
    std::optional<uint64_t> reserve_bytes;   // to stay available; else a tenth of the host's memory
    std::optional<uint64_t> promised_bytes;  // the guests' sizes together; else ten times the host's memory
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

  // This also waits a while for other starts, since only a few at once are admitted.
  Ticket admit(uint64_t count, uint64_t memory_bytes_each) override;
  Ticket admit_new(uint64_t count, uint64_t memory_bytes_each) override;
  std::optional<Ticket> try_admit_build() override;
  void check_disk_room(uint64_t growth_bytes) const override;
  void check_disk_room_for_snapshot() const override;

  [[nodiscard]] size_t builds_running() const { return builds_running_; }
  Load running();

  // While it is closed there is no room. Closing waits for the starts that are under way.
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

  // What ran at one time. Guests whose tickets have been returned since may be missing from it.
  struct Census {
    Load running;
    Load returned_before;
    Clock::time_point began;
  };

  Census take_census(Clock::time_point not_before);
  void return_ticket(Load load);
  // These two need `mutex_`.
  void end_turn();
  [[nodiscard]] std::optional<std::string> why_full(Load running, Load starting,
                                                    const HostMemory& memory) const;

  const store::Store store_;
  const Limits limits_;
  const DiskReserve reserve_;
  std::atomic<size_t> builds_running_ = 0;
  // It keeps two starts from both being given the last of the room.
  std::mutex mutex_;
  std::condition_variable turn_;
  bool closed_ = false;
  size_t tickets_ = 0;
  Load starting_;
  Load returned_;  // the sum of all tickets that have been returned

  // Counting looks at every VM, so it has a mutex of its own, which is taken before `mutex_`.
  std::mutex census_mutex_;
  std::optional<Census> census_;
  std::map<vm::VmId, Guest> known_;
};

}  // namespace aenv::service
