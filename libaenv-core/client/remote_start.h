#pragma once

#include "client/backend.h"
#include "client/relay.h"

// Starting VMs on a server. Until they are kept, their nodes hold them only for as long as the relay asks.
namespace aenv::client {

std::string path_of(const vm::VmId& id);

// As Backend's.
void remove_remotely(Relay& relay, const std::vector<vm::VmId>& ids, Progress& progress);
// Each VM is asked for by itself, so that a gateway spreads them over its nodes.
std::unique_ptr<Origin> pin_remotely(Relay& relay, const store::RecordId& id);
// By way of an unnamed snapshot, which is removed with the result.
std::unique_ptr<Origin> pin_remotely(Relay& relay, const vm::VmRecord& vm, bool cold);
// On the VM's own node. If that is full, the error has kNoRoom.
std::unique_ptr<NewVms> fork_remotely(Relay& relay, const vm::VmId& id,
                                      const vm::StartOptions& options, Progress& progress);

}  // namespace aenv::client
