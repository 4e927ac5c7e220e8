#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

// Reaching a guest's TCP ports through its agent, which needs no network. SIGPIPE must be ignored.
namespace aenv::vm {

// Carries one connection, and returns once the guest's server has closed it. It wakes a VM that is asleep,
// counts as use, and outlasts a pause. A port on which nothing listens is an error.
void connect_to_port(const store::Store& store, const VmId& id, uint16_t port, int input, int output);

struct PortForward {
  UniqueFd listener;
  uint16_t guest_port = 0;
};
// Serves each client on a thread of its own, and returns when the VM has been removed. `log` hears of failed
// connections, from those threads, and must last as long as the process.
void serve_forwards(const store::Store& store, const VmId& id, const std::vector<PortForward>& forwards,
                    Progress& log);

}  // namespace aenv::vm
