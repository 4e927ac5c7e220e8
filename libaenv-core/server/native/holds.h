#pragma once

#include "server/common/node.h"
#include "vm/ops/launcher.h"

// A command cannot tie a VM to its own life from another host. So the server has the tie, and keeps it for as
// long as the command goes on asking.
namespace aenv::server {

// Takes a single VM, and removes it once `term` has passed without a renewal.
void hold_vm(Node& node, vm::NewVms vm, Milliseconds term);

// These do nothing for a VM that is not held. One whose term has just passed is kNotFound.
void renew_hold(const vm::VmId& id);
void keep_held(const vm::VmId& id);

// For a VM that has been removed.
void forget_hold(const vm::VmId& id);

}  // namespace aenv::server
