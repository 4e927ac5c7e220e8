#pragma once

// What the native routes and the E2B routes both read from a request.

#include "cluster/migration_record.h"
#include "server/common/node.h"

namespace aenv::server {

// Throws kNotHere if the word is not a valid ID, just as for an ID that no VM has.
vm::VmId parse_vm_id(std::string_view word);
// Loads the VM whose ID is `word`, in any state, and notes the ID for the log. Throws kNotHere unless this
// node owns the VM.
vm::VmRecord load_requested_vm(Node& node, Exchange& exchange, std::string_view word);

// Makes a StartRequest that carries this HTTP request's Idempotency-Key, and that is cancelled if the client
// disconnects.
service::StartRequest start_request_of(const Exchange& exchange, vm::VmSpec spec, uint32_t count = 1);
// Throws kClientGone if the client has disconnected.
void check_client(const Exchange& exchange);

// Returns the stored VMs of the departed nodes that a gateway names in the request, so that this node can
// include them in its listing.
std::vector<cluster::MigrationRecord> stored_for_gone_nodes(Node& node, const Exchange& exchange);

}  // namespace aenv::server
