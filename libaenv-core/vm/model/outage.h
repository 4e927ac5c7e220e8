#pragma once

// VMs that wait for the source of a remote layer.

#include <functional>
#include <thread>

#include "vm/model/record.h"

namespace aenv::vm {

// What the VM's memory or one of its disks is waiting for. Empty if nothing.
std::string awaited_source(const Path& state_directory, const VmRecord& record);
// Throws kRetry, naming the source, if the VM is waiting. The source may just have come back, so this first
// waits for the outcome of the VM's next attempt to fetch.
void refuse_if_waiting(const Path& state_directory, const VmRecord& record);

// VmFolder::observe puts the awaited source into a running VM's `runtime`, under this key.
constexpr const char* kWaitingForKey = "waiting_for";
void add_awaited_source(const Path& state_directory, VmRecord& record);

// The error, with kRetry, for work that needs the guest to run.
Error waiting_error(std::string_view vm_label, std::string_view source);

// Makes a call to a VMM whose failure would end the VM. If the call fails during an outage, it is made again
// once the outage is over.
void outlast_outage(const VmFolder& folder, const VmRecord& record, const std::function<void()>& call);

// Polls a VM, on a thread that takes no signals, and tells `on_poll` what it is waiting for. Only attempts to
// fetch that began after the watch count.
class OutageWatch {
 public:
  OutageWatch(const store::Store& store, const VmId& id, std::function<void(const std::string&)> on_poll);

 private:
  std::jthread thread_;
};

}  // namespace aenv::vm
