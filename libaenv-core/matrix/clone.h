#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "base/disk_reserve.h"
#include "guest/protocol/messages.h"
#include "service/vm_service.h"

namespace aenv::matrix {

// The VM in which one attempt at a cell runs. The VM is removed when this object is destroyed or this process
// ends. It is also removed as soon as a stop is requested during `run` or `collect`, which then throws.
class Clone {
 public:
  Clone(service::VmService& service, std::unique_ptr<service::NewVms> vm, std::stop_token stop);

  [[nodiscard]] const vm::VmId& id() const { return guest_.id; }
  [[nodiscard]] bool exists() const { return vm_ != nullptr; }

  // Runs the command, and writes its stdout and stderr to `log`. Returns why the command failed or its guest
  // died, or nullopt if the command passed. Any other failure is thrown.
  std::optional<std::string> run(agent::Run command, int log);
  // Copies `path` from the guest into `folder`. A relative path starts at the working directory of `command`.
  // Returns why the guest could not supply the file, or nullopt on success.
  std::optional<std::string> collect(const agent::Run& command, const Path& path, const Path& folder,
                                     const DiskReserve& reserve);

  // Removes the VM. Unlike the destructor, this reports failures, such as one to save a volume.
  void remove(Progress& progress);
  std::unique_ptr<service::NewVms> release() { return std::move(vm_); }

 private:
  // Runs `work`, which waits for the guest, and meanwhile polls the stop token and `stalled`. If a stop is
  // requested or `stalled` returns true, it removes the VM, which ends the wait in `work`.
  void await(const std::function<void()>& work, const std::function<bool()>& stalled);
  // Returns why the VM failed, or nullopt if it has not failed or has been removed.
  [[nodiscard]] std::optional<std::string> cause_of_death() const;

  service::VmService& service_;
  std::unique_ptr<service::NewVms> vm_;
  vm::Guest guest_;
  std::stop_token stop_;
};

// Returns the name that the copy of `path` gets in a cell's folder of collected files.
std::string collected_name(const Path& path);

}  // namespace aenv::matrix
