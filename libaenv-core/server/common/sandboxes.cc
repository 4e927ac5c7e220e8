#include "server/common/sandboxes.h"

#include "base/json.h"
#include "base/wall_time.h"
#include "server/common/requests.h"
#include "service/hidden.h"

namespace aenv::server {
namespace {

constexpr uint64_t kMaxTimeoutSeconds = INT32_MAX;
// The protocol has no value for "never".
constexpr std::string_view kFarFuture = "9999-01-01T00:00:00.000000Z";

Json describe_identity(const vm::VmId& id, const vm::Profile& profile) {
  Json json{{"sandboxID", id.text()},
            {"templateID", profile.template_id},
            {"clientID", "aenv"},
            {"envdVersion", kEnvdVersion}};
  if (!Digest::from_hex(profile.template_id)) json["alias"] = profile.template_id;
  return json;
}

std::string end_of(const Sandbox& sandbox) {
  if (const auto deadline = sandbox.vm.lifetime.deadline) return format_time(*deadline);
  return sandbox.is_paused() ? format_time(wall_time()) : std::string(kFarFuture);
}

std::optional<Sandbox> as_sandbox(const store::Store& store, vm::VmRecord record) {
  if (!service::is_sandbox(record)) return std::nullopt;
  vm::Profile profile = vm::profile_of(store, record);
  return Sandbox{std::move(record), std::move(profile)};
}

}  // namespace

bool Sandbox::is_paused() const { return vm.state == vm::VmState::kPaused && !vm::is_asleep(vm); }

std::optional<Sandbox> find_sandbox(Node& node, std::string_view id) try {
  return as_sandbox(node.store, node.service.load_vm(parse_vm_id(id)));
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotHere) throw;
  return std::nullopt;
}

Sandbox load_sandbox(Node& node, Exchange& exchange, std::string_view id) {
  auto sandbox = find_sandbox(node, id);
  if (!sandbox) fail(ErrorCode::kNotHere, "no sandbox '{}' is running or paused", id);
  exchange.notes.subject = id;
  return std::move(*sandbox);
}

std::vector<Sandbox> list_sandboxes(Node& node, const Exchange& exchange) {
  std::vector<Sandbox> sandboxes;
  for (cluster::MigrationRecord& stored : stored_for_gone_nodes(node, exchange))
    sandboxes.push_back({std::move(stored.vm), std::move(stored.profile)});
  for (vm::VmRecord& record : node.service.list_vm_records()) {
    try {
      if (auto sandbox = as_sandbox(node.store, std::move(record))) sandboxes.push_back(std::move(*sandbox));
    } catch (const Error& error) {
      node.log.warn(error.what());
    }
  }
  return sandboxes;
}

Json describe_access(const Node& node, const Exchange& exchange, const vm::VmId& id,
                     const vm::Profile& profile) {
  Json json = describe_identity(id, profile);
  json["domain"] = node.domain_for(exchange);
  if (profile.secure) {
    json["envdAccessToken"] = node.credentials.token(Credentials::Purpose::kEnvd, id.text());
    // Even if the sandbox's ports are public, the code interpreter's /contexts calls need the traffic token.
    json["trafficAccessToken"] = node.credentials.token(Credentials::Purpose::kTraffic, id.text());
  }
  return json;
}

Json describe_listed(const Sandbox& sandbox) {
  const vm::Checkpoint& checkpoint = sandbox.vm.checkpoint;
  Json json = describe_identity(sandbox.vm.id, sandbox.profile);
  json["startedAt"] = sandbox.vm.created;
  json["endAt"] = end_of(sandbox);
  json["cpuCount"] = checkpoint.machine.cpus;
  json["memoryMB"] = checkpoint.machine.memory_bytes / kMiB;
  json["diskSizeMB"] = checkpoint.disks.at(0).size_bytes / kMiB;
  json["state"] = sandbox.is_paused() ? "paused" : "running";
  json["metadata"] = sandbox.vm.labels;
  Json& mounts = json["volumeMounts"] = Json::array();
  for (const vm::VolumeUse& use : sandbox.vm.volumes)
    mounts.push_back({{"name", use.name}, {"path", checkpoint.disks.at(use.slot).mount_path}});
  return json;
}

Json describe_detail(const Node& node, const Exchange& exchange, const Sandbox& sandbox) {
  const vm::Profile& profile = sandbox.profile;
  Json json = describe_listed(sandbox);
  json.update(describe_access(node, exchange, sandbox.vm.id, profile));
  json["lifecycle"] = {{"onTimeout", sandbox.vm.lifetime.on_ttl == vm::Expiry::kPause ? "pause" : "kill"},
                       {"autoResume", profile.auto_resume}};
  json["network"] = {{"allowOut", profile.egress.allow},
                     {"denyOut", profile.egress.deny},
                     {"allowPublicTraffic", profile.public_traffic}};
  if (!profile.masked_host.empty()) json["network"]["maskRequestHost"] = profile.masked_host;
  if (profile.egress.internet) json["allowInternetAccess"] = *profile.egress.internet;
  return json;
}

std::optional<Milliseconds> seconds_field(const JsonFields& fields, const char* key) {
  const auto seconds = fields.number(key, 0, kMaxTimeoutSeconds);
  if (!seconds) return std::nullopt;
  return std::max<Milliseconds>(std::chrono::seconds(*seconds), Milliseconds(1));
}

}  // namespace aenv::server
