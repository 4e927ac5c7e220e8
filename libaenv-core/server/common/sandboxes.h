#pragma once

#include "server/common/http_types.h"
#include "server/common/node.h"
#include "server/common/reporting.h"

// A sandbox is a VM, and its metadata are the VM's labels.
namespace aenv::server {

// The envd version that we report. Every feature that the SDKs expect of this version works.
constexpr std::string_view kEnvdVersion = "0.6.3";
// A sandbox's time to live if the request gives no timeout.
constexpr std::chrono::seconds kDefaultTimeout{300};

struct Sandbox {
  vm::VmRecord vm;
  vm::Profile profile;

  [[nodiscard]] const std::string& id() const { return vm.id.text(); }
  // A sandbox that is asleep wakes when it is used, and so counts as running.
  [[nodiscard]] bool is_paused() const;
};

// Returns nullopt unless `id` names a VM that this node owns and that service::is_sandbox accepts.
std::optional<Sandbox> find_sandbox(Node& node, std::string_view id);
// Like find_sandbox, but a missing sandbox is kNotHere. Its ID is noted for the log.
Sandbox load_sandbox(Node& node, Exchange& exchange, std::string_view id);
// Returns this node's sandboxes, plus the stored sandboxes of any departed nodes that a gateway names in the
// request.
std::vector<Sandbox> list_sandboxes(Node& node, const Exchange& exchange);

// These three return the E2B objects Sandbox, ListedSandbox and SandboxDetail, in that order.
Json describe_access(const Node& node, const Exchange& exchange, const vm::VmId& id,
                     const vm::Profile& profile);
Json describe_listed(const Sandbox& sandbox);
Json describe_detail(const Node& node, const Exchange& exchange, const Sandbox& sandbox);

// Reads a field of seconds, such as "timeout". Zero becomes 1 ms, since to a VM zero would mean no limit.
std::optional<Milliseconds> seconds_field(const JsonFields& fields, const char* key);

}  // namespace aenv::server
