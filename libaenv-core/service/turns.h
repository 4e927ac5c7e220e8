#pragma once

#include <condition_variable>
#include <set>

#include "vm/model/record.h"

namespace aenv::server {

// Lets one thread at a time change where a sandbox is. A lock in its folder would not do, since the folder
// comes and goes meanwhile.
class Turns {
 public:
  class Turn {
   public:
    Turn(Turns& turns, vm::VmId id) : turns_(turns), id_(std::move(id)) {
      std::unique_lock lock(turns_.mutex_);
      turns_.ended_.wait(lock, [&] { return turns_.taken_.insert(id_).second; });
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::lock_guard lock(turns_.mutex_);
      turns_.taken_.erase(id_);
      turns_.ended_.notify_all();
    }

    [[nodiscard]] const vm::VmId& id() const { return id_; }

   private:
    Turns& turns_;
    const vm::VmId id_;
  };

  bool is_taken(const vm::VmId& id) {
    const std::lock_guard lock(mutex_);
    return taken_.contains(id);
  }

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::set<vm::VmId> taken_;
};

using Turn = Turns::Turn;

}  // namespace aenv::server
