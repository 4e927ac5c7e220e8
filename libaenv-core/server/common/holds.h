#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "service/vm_service.h"

namespace aenv::server {

// The holds on new VMs that a remote command has started but not yet kept. A command on another host cannot
// hold a VM's owner lock, so the server holds the lock for as long as the command keeps renewing the hold.
// This class is thread-safe.
class Holds {
 public:
  explicit Holds(Progress& log) : log_(log) {}

  // Takes ownership of a single VM, and removes the VM if `term` passes without a renewal.
  void add(std::unique_ptr<service::NewVms> vm, Milliseconds term);
  // These two do nothing for a VM that is not held. They throw kNotFound for a VM that is being removed
  // because its hold expired.
  void renew(const vm::VmId& id);
  void keep(const vm::VmId& id);
  // Ends the hold and returns the VM to the caller. Returns null if the VM is not held.
  std::unique_ptr<service::NewVms> take(const vm::VmId& id);

 private:
  struct Hold {
    std::unique_ptr<service::NewVms> vm;  // null while it is being removed
    Milliseconds term;
    Deadline end;
  };

  // The caller holds the mutex.
  Hold* find_live(const vm::VmId& id);
  std::vector<std::unique_ptr<service::NewVms>> take_overdue();
  void watch(const std::stop_token& stop);

  Progress& log_;
  // Guards `holds_`. It keeps `keep` from racing with a hold's expiry, which could remove a VM that was just
  // kept.
  std::mutex mutex_;
  std::condition_variable_any not_empty_;
  std::map<vm::VmId, Hold> holds_;
  std::jthread watcher_;
};

}  // namespace aenv::server
