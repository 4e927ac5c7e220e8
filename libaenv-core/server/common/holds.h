#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "service/vm_service.h"

namespace aenv::server {

// New VMs that a command on another host has not kept yet. That command cannot hold a VM's owner lock, so the
// server does, for as long as the command goes on renewing the hold. Thread-safe.
class Holds {
 public:
  explicit Holds(Progress& log) : log_(log) {}

  // Takes a single VM, and removes it once `term` has passed without a renewal.
  void add(std::unique_ptr<service::NewVms> vm, Milliseconds term);
  // These do nothing for a VM that is not held. A VM whose term has just passed is kNotFound.
  void renew(const vm::VmId& id);
  void keep(const vm::VmId& id);
  // Ends the hold and gives the VM back, or returns null.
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
  std::mutex mutex_;  // decides between a `keep` and the end of the term, so that no kept VM is removed
  std::condition_variable_any not_empty_;
  std::map<vm::VmId, Hold> holds_;
  std::jthread watcher_;
};

}  // namespace aenv::server
