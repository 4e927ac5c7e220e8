#pragma once

// An outage is a time when the source of a remote layer is unreachable. A VM that needs a block from that
// source waits until the outage is over.

#include <functional>
#include <thread>

#include "vm/model/record.h"

namespace aenv::vm {

// Describes the source that the VM's memory or one of its disks is waiting for. Returns an empty string if
// the VM is not waiting.
std::string awaited_source(const Path& state_directory, const VmRecord& record);
// Throws kRetry, naming the source, if the VM is waiting. The source may just have come back, so this first
// waits for the outcome of the VM's next attempt to fetch.
void refuse_if_waiting(const Path& state_directory, const VmRecord& record);

// VmFolder::observe puts the awaited source into a running VM's `runtime`, under this key.
constexpr const char* kWaitingForKey = "waiting_for";
void add_awaited_source(const Path& state_directory, VmRecord& record);

// Returns the kRetry error for an operation that needs the guest to run while the guest waits for `source`.
Error waiting_error(std::string_view vm_label, std::string_view source);

// Runs `call`, a request to the VMM that must succeed for the VM to survive. If the call fails during an
// outage, it is made again once the outage is over.
void retry_after_outage(const VmFolder& folder, const VmRecord& record, const std::function<void()>& call);

// Polls a VM, on a thread that takes no signals, and tells `on_poll` what it is waiting for. A failed fetch
// is ignored if it began before this object was constructed.
class OutageWatch {
 public:
  OutageWatch(const store::Store& store, const VmId& id, std::function<void(const std::string&)> on_poll);

 private:
  std::jthread thread_;
};

}  // namespace aenv::vm
