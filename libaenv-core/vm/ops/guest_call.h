#pragma once

#include "guest/protocol/session.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Runs a command in a guest, or attaches to a running command, and passes its output to `on_output`. `input`
// is the descriptor for its stdin, or -1 for none. If `on_output` throws, the VM is removed.
std::optional<agent::Exit> call_guest(const store::Store& store, const VmId& vm,
                                      std::variant<agent::Run, agent::Attach> request, Deadline deadline,
                                      int input, const std::function<void(std::string_view)>& on_output);

}  // namespace aenv::vm
