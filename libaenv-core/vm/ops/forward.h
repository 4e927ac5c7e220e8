#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

// Reaching a guest's TCP ports through its agent, which needs no network. SIGPIPE must be ignored.
namespace aenv::vm {

// Relays one connection between `input` and `output` and a port of the guest, and returns once the guest's
// server has closed it. The connection wakes a VM that is asleep, keeps the VM from counting as idle, and
// survives a pause. Throws if nothing listens on the port.
void connect_to_port(const store::Store& store, const VmId& id, uint16_t port, int input, int output);

struct PortForward {
  UniqueFd listener;
  uint16_t guest_port = 0;
};
// Serves each client on a thread of its own, and returns when the VM has been removed. Those threads report
// failed connections to `log`, which must therefore last as long as the process.
void serve_forwards(const store::Store& store, const VmId& id, const std::vector<PortForward>& forwards,
                    Progress& log);

}  // namespace aenv::vm
