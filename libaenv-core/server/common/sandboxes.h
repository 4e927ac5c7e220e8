#pragma once

#include "server/common/node.h"
#include "server/common/reporting.h"
#include "server/common/http_names.h"

// A sandbox is a VM, and its metadata are the VM's labels.
namespace aenv::server {

// Every feature that the SDKs expect of this version works.
constexpr std::string_view kEnvdVersion = "0.6.3";
// For a request that gives none.
constexpr std::chrono::seconds kUsualTimeout{300};

// What a client has said may be reached, in its own words.
struct Egress {
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  std::optional<bool> internet;
};

// What the API knows of a sandbox beyond its VM's record. The defaults are those of a VM that a command
// started, whose ports nobody chose to publish.
struct Profile {
  std::string template_id;
  std::map<std::string, std::string> variables;
  bool secure = true;
  bool public_traffic = false;
  bool auto_resume = false;
  std::string masked_host;
  Egress egress;
};

struct Sandbox {
  vm::VmRecord vm;
  Profile profile;

  [[nodiscard]] const std::string& id() const { return vm.id.text(); }
  // One that wakes by itself counts as running.
  [[nodiscard]] bool is_paused() const;
};

// Running or paused. A VM that is starting, has ended or waits in a pool is none.
std::optional<Sandbox> find_sandbox(const store::Store& store, std::string_view id);
std::optional<Sandbox> as_sandbox(const store::Store& store, vm::VmRecord vm);

// For changes that take several steps.
FileLock lock_sandbox(const store::Store& store, const vm::VmId& id);

void to_json(Json& json, const Profile& profile);
void from_json(const Json& json, Profile& profile);
Path profile_file(const vm::VmFolder& folder);
Profile read_profile(const store::Store& store, const vm::VmRecord& vm);
void write_profile(const vm::VmFolder& folder, const Profile& profile, Durability durability);
// Makes durable what was written without. A sandbox that has gone is no error.
void sync_profile(const store::Store& store, const vm::VmId& id);

// As the protocol's Sandbox, ListedSandbox and SandboxDetail.
Json describe_access(const Node& node, const Exchange& exchange, const vm::VmId& id,
                     const Profile& profile);
Json describe_listed(const Sandbox& sandbox);
Json describe_detail(const Node& node, const Exchange& exchange, const Sandbox& sandbox);

// The field "timeout" or its like. Zero seconds is the least time, where to a VM it would mean no limit.
std::optional<Milliseconds> seconds_field(const JsonFields& fields, const char* key);

}  // namespace aenv::server
