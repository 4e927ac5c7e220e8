#pragma once

// VMs that wait for the source of a remote layer.

#include <functional>
#include <thread>

#include "vm/model/record.h"

namespace aenv::vm {

// What the VM's memory or one of its disks is waiting for. Empty if nothing.
std::string awaited_source(const Path& state_directory, const VmRecord& record);
// Throws kRetry, naming the source, if the VM is waiting. A source that is just back is no reason, so this
// takes as long as the VM's next attempt does.
void refuse_if_waiting(const Path& state_directory, const VmRecord& record);

// A running VM's `runtime` has the same under this key when it is observed.
constexpr const char* kWaitingForKey = "waiting_for";
void add_awaited_source(const Path& state_directory, VmRecord& record);

// The error, with kRetry, for work that needs the guest to run.
Error waiting_error(std::string_view vm_label, std::string_view source);

// For a call to a VMM whose failure would end the VM. One that fails during an outage is made again.
void outlast_outage(const VmFolder& folder, const VmRecord& record, const std::function<void()>& call);

// Looks at a VM now and then, on a thread that takes no signals, and tells `on_look` what it is waiting
// for. Only attempts that began after the watch count.
class OutageWatch {
 public:
  OutageWatch(const store::Store& store, const VmId& id, std::function<void(const std::string&)> on_look);

 private:
  std::jthread thread_;
};

}  // namespace aenv::vm
