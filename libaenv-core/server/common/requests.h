#pragma once

// What the native routes and the E2B routes both read from a request.

#include "cluster/migration_record.h"
#include "server/common/node.h"

namespace aenv::server {

// A word that cannot be a VM's ID is kNotHere, like an ID that no VM has.
vm::VmId parse_vm_id(std::string_view word);
// The VM that a request's path names, in any state, once it is sure to be this node's. Its ID is noted for
// the log.
vm::VmRecord load_requested_vm(Node& node, Exchange& exchange, std::string_view word);

// A start on behalf of this request: it has the request's Idempotency-Key, and is given up if the client
// goes.
service::StartRequest start_request_of(const Exchange& exchange, vm::VmSpec spec, uint32_t count = 1);
// Throws kClientGone if nobody waits for the reply any more.
void check_client(const Exchange& exchange);

// For a listing: the stored VMs of nodes that have gone, if a gateway has asked this node to list those too.
std::vector<cluster::MigrationRecord> stored_for_gone_nodes(Node& node, const Exchange& exchange);

}  // namespace aenv::server
