#pragma once

#include "server/common/http_types.h"
#include "server/common/node.h"
#include "server/common/reporting.h"

// A sandbox is a VM, and its metadata are the VM's labels.
namespace aenv::server {

// Every feature that the SDKs expect of this version works.
constexpr std::string_view kEnvdVersion = "0.6.3";
// The timeout of a request that gives none.
constexpr std::chrono::seconds kUsualTimeout{300};

struct Sandbox {
  vm::VmRecord vm;
  vm::Profile profile;

  [[nodiscard]] const std::string& id() const { return vm.id.text(); }
  // A sandbox that is asleep wakes when it is used, and so counts as running.
  [[nodiscard]] bool is_paused() const;
};

// Empty unless the word is the ID of a sandbox, as service::is_sandbox has it, that is this node's.
std::optional<Sandbox> find_sandbox(Node& node, std::string_view id);
// Like find_sandbox, but a missing sandbox is kNotHere. Its ID is noted for the log.
Sandbox load_sandbox(Node& node, Exchange& exchange, std::string_view id);
// This node's sandboxes, and the stored ones of other nodes that a gateway asks for besides.
std::vector<Sandbox> list_sandboxes(Node& node, const Exchange& exchange);

// These give the protocol's objects Sandbox, ListedSandbox and SandboxDetail.
Json describe_access(const Node& node, const Exchange& exchange, const vm::VmId& id,
                     const vm::Profile& profile);
Json describe_listed(const Sandbox& sandbox);
Json describe_detail(const Node& node, const Exchange& exchange, const Sandbox& sandbox);

// Reads a field of seconds, such as "timeout". Zero becomes 1 ms, since to a VM zero would mean no limit.
std::optional<Milliseconds> seconds_field(const JsonFields& fields, const char* key);

}  // namespace aenv::server
