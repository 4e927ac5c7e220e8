#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "vm/model/record.h"

namespace aenv::service {

// A mutex for each VM, within this process. A lock file in the VM's folder would not do, since the folder
// comes and goes while the VM moves between nodes.
class VmMutexes {
 public:
  class Lock {
   public:
    // Holds nothing, for a caller that needs no exclusion.
    explicit Lock(vm::VmId id) : id_(std::move(id)) {}
    Lock(VmMutexes& mutexes, vm::VmId id) : mutexes_(&mutexes), id_(std::move(id)) {
      std::unique_lock lock(mutexes.mutex_);
      mutexes.unlocked_.wait(lock, [&] { return mutexes.locked_.insert(id_).second; });
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      if (mutexes_ == nullptr) return;
      const std::lock_guard lock(mutexes_->mutex_);
      mutexes_->locked_.erase(id_);
      mutexes_->unlocked_.notify_all();
    }

    [[nodiscard]] const vm::VmId& id() const { return id_; }

   private:
    VmMutexes* const mutexes_ = nullptr;
    const vm::VmId id_;
  };

  bool is_locked(const vm::VmId& id) {
    const std::lock_guard lock(mutex_);
    return locked_.contains(id);
  }

 private:
  std::mutex mutex_;  // guards `locked_`, so that two threads cannot both take one VM's lock
  std::condition_variable unlocked_;
  std::set<vm::VmId> locked_;
};

using VmLock = VmMutexes::Lock;

}  // namespace aenv::service
