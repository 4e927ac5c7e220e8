#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "vm/model/record.h"

namespace aenv::server {

// Of the host, or of our container where that has less.
struct HostMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;

  static HostMemory measure();
};

// Decides whether there is room for more guests. VMs that commands started count too. Thread-safe.
class Capacity {
 public:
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

  // Holds room for guests until they are running.
  class Ticket {
   public:
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

   private:
    friend class Capacity;
    Ticket(Capacity& capacity, Load load) : capacity_(capacity), load_(load) {}

    Capacity& capacity_;
    const Load load_;
  };

  Capacity(store::Store store, Limits limits) : store_(std::move(store)), limits_(limits) {}

  // Waits a while for its turn among other starts. No room is a 429.
  Ticket admit(uint64_t count, uint64_t memory_bytes_each);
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
  // These two need `mutex_`.
  void end_turn();
  [[nodiscard]] std::optional<std::string> why_full(Load running, Load starting,
                                                    const HostMemory& memory) const;

  const store::Store store_;
  const Limits limits_;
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

}  // namespace aenv::server
