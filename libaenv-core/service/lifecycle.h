#pragma once

#include "server/common/sandboxes.h"

// What routes do to VMs, where a cluster has a say. On a node by itself these come to the calls of sandbox/.
namespace aenv::server {

// By its name, its ID or a prefix of that, on any node.
std::optional<vm::VmId> find_vm(Node& node, const std::string& word);
// In any state, once it is sure to be this node's. Else NotHere, as a 404.
vm::VmRecord load_own_vm(Node& node, std::string_view id);
// The same for one that is running or paused. It is noted for the log.
Sandbox load_sandbox(Node& node, Exchange& exchange, std::string_view id);
// The same, but empty if there is none.
std::optional<Sandbox> find_own_sandbox(Node& node, std::string_view id);

// For a listing: these lack what has moved or been removed, and have what a gateway asks for besides.
std::vector<vm::VmRecord> list_own_vms(Node& node, const Exchange& exchange);
std::vector<Sandbox> list_sandboxes(Node& node, const Exchange& exchange);

// Makes the attempts at one request yield one sandbox.
struct RequestKey {
  std::string hash;  // empty for none
  // From 1, where a gateway has made up the key: it has given up on the earlier ones.
  uint64_t attempt = 0;

  static RequestKey of(const Exchange& exchange);
};

// The sandbox that the request has made on any node of the cluster, unless this attempt is to replace it.
std::optional<vm::VmId> find_earlier(Node& node, const RequestKey& key);
// Tells the cluster of new VMs, before any client hears of them. If another attempt has won, the result is
// its sandbox, and the caller removes these. The key counts only for a single one.
std::optional<vm::VmId> enrol(Node& node, const std::vector<vm::VmId>& ids,
                                   const RequestKey& key = {});

// Returns once it is stored, if it can move. Pausing one that is paused only sees to that.
void pause_sandbox(Node& node, const vm::VmId& id);
// After a change to one that may be stored.
void refresh_stored(Node& node, const vm::VmId& id);
// Resumes it if there is room, with `ttl` to live if one is given.
void resume_sandbox(Node& node, const vm::VmId& id, std::optional<Milliseconds> ttl = std::nullopt);
// Before its agent is used. One that a drain has left asleep cannot wake by itself.
void wake_if_stored(Node& node, const vm::VmRecord& vm);
void remove_sandbox(Node& node, const vm::VmId& id, Progress& progress);

}  // namespace aenv::server
