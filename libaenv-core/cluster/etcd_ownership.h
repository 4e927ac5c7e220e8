#pragma once

#include "cluster/cluster.h"
#include "server/common/sandboxes.h"

// How a node of a cluster gives sandboxes up and takes them over. Before etcd can say that one is stored, its
// folder gets a fence, which keeps it from resuming; the fence goes only after etcd has said that it is this
// node's to run.
namespace aenv::server {

bool is_fenced(const Node& node, const vm::VmId& id);
// Whether it has a fence of which etcd may have heard.
bool may_be_stored(const Node& node, const vm::VmId& id);
// Whether its record or profile has changed since it was stored.
bool is_newer_than_stored(const Node& node, const vm::VmId& id);
// It has no volume, and there is a repository.
bool can_move(const Node& node, const vm::VmRecord& vm);

// Its binding, which is made if it has none. If it has moved or been removed, our copy is dropped and the
// result is empty.
std::optional<cluster::Binding> own_binding(Node& node, const Turn& turn);

// For one that has moved or been removed.
void drop_copy(Node& node, const Turn& turn);

// Puts a paused sandbox into the repository, and says so in etcd. False if it is not paused after all.
bool store_sandbox(Node& node, const Turn& turn);
// Lets it resume here. If it is another node's, that is NotHere.
void claim_sandbox(Node& node, const Turn& turn);
// Makes a stored sandbox this node's. It stays stored.
void adopt_sandbox(Node& node, const Turn& turn);
// Removes it from the cluster, and from the repository, wherever it is. False if it was not known. A copy
// here is left to `drop_copy`.
bool unbind_sandbox(Node& node, const Turn& turn);
// Removes the stored sandboxes whose time has run out, and whose node is not there to do so.
void remove_overdue_of_gone_nodes(Node& node);

}  // namespace aenv::server
