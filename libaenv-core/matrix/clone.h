#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "base/disk_reserve.h"
#include "guest/protocol/messages.h"
#include "service/vm_service.h"

namespace aenv::matrix {

// The VM of one attempt at a cell. It is removed with this object or this process, and as soon as a stop is
// requested during a call, which then throws.
class Clone {
 public:
  Clone(service::VmService& service, std::unique_ptr<service::NewVms> vm, std::stop_token stop);

  [[nodiscard]] const vm::VmId& id() const { return guest_.id; }
  [[nodiscard]] bool exists() const { return vm_ != nullptr; }

  // Runs the command, and writes both of its streams to `log`. Returns why it failed, or nothing if it
  // passed. Only failures that are not the command's or its guest's are thrown.
  std::optional<std::string> run(agent::Run command, int log);
  // Copies `path`, as `command` would understand it, into the folder. Returns why the guest could not give
  // it, or nothing.
  std::optional<std::string> collect(const agent::Run& command, const Path& path, const Path& folder,
                                     const DiskReserve& reserve);

  // Removes the VM. Unlike the destructor, this reports failures, such as one to save a volume.
  void remove(Progress& progress);
  std::unique_ptr<service::NewVms> release() { return std::move(vm_); }

 private:
  // Runs `work`, which waits for the guest. If a stop is requested, or `stalled` returns true, the VM is
  // removed, which ends that wait. Both are polled.
  void await(const std::function<void()>& work, const std::function<bool()>& stalled);
  // Why the VM failed, or nothing if it has not failed or has been removed.
  [[nodiscard]] std::optional<std::string> cause_of_death() const;

  service::VmService& service_;
  std::unique_ptr<service::NewVms> vm_;
  vm::Guest guest_;
  std::stop_token stop_;
};

// What `path` is called among a cell's collected files.
std::string collected_name(const Path& path);

}  // namespace aenv::matrix
