#include "server/common/sandboxes.h"

#include "service/hidden.h"
#include "base/json.h"
#include "base/wall_time.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/removal.h"

namespace aenv::server {
namespace {

constexpr uint64_t kMaxTimeoutSeconds = INT32_MAX;
constexpr uint64_t kProfileFormat = 1;
// The protocol has no word for "never".
constexpr std::string_view kFarFuture = "9999-01-01T00:00:00.000000Z";

Json describe_identity(const vm::VmId& id, const Profile& profile) {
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

}  // namespace

void to_json(Json& json, const Profile& profile) {
  json = {{"template", profile.template_id},    {"variables", profile.variables},
          {"secure", profile.secure},           {"public_traffic", profile.public_traffic},
          {"auto_resume", profile.auto_resume}, {"masked_host", profile.masked_host},
          {"allow_out", profile.egress.allow},  {"deny_out", profile.egress.deny}};
  json["format"] = kProfileFormat;
  if (profile.egress.internet) json["internet"] = *profile.egress.internet;
}

void from_json(const Json& json, Profile& profile) {
  if (json.at("format") > kProfileFormat)
    fail(ErrorKind::kFailed, "its format is newer than this aenv knows; upgrade aenv");
  profile = {json.at("template"),
             json.at("variables"),
             json.at("secure"),
             json.at("public_traffic"),
             json.at("auto_resume"),
             json.at("masked_host"),
             {json.at("allow_out"), json.at("deny_out"), optional_field<bool>(json, "internet")}};
}

Path profile_file(const vm::VmFolder& folder) { return folder.path() / "api.json"; }

Profile read_profile(const store::Store& store, const vm::VmRecord& vm) {
  const Path file = profile_file({store, vm.id});
  const std::string text = read_file_if_exists(file).value_or("");
  // A power cut just after the start may have left it empty.
  if (text.empty()) return {.template_id = vm.source.hex()};
  const Json json = parse_json(text, file.native());
  return decoding(file.native(), [&] { return json.get<Profile>(); });
}

void write_profile(const vm::VmFolder& folder, const Profile& profile, Durability durability) {
  write_file_atomically(profile_file(folder), dump_json(profile, 2) + "\n", durability, 0600);
}

std::optional<Sandbox> as_sandbox(const store::Store& store, vm::VmRecord vm) {
  const bool exists = vm.state == vm::VmState::kRunning || vm.state == vm::VmState::kPaused;
  if (!exists || is_hidden(vm) || vm::is_overdue(vm)) return std::nullopt;
  Profile profile = read_profile(store, vm);
  return Sandbox{std::move(vm), std::move(profile)};
}

bool Sandbox::is_paused() const { return vm.state == vm::VmState::kPaused && !vm::is_asleep(vm); }

std::optional<Sandbox> find_sandbox(const store::Store& store, std::string_view id) {
  const auto parsed = vm::VmId::parse(id);
  auto vm = parsed ? vm::VmFolder(store, *parsed).observe() : std::nullopt;
  return vm ? as_sandbox(store, std::move(*vm)) : std::nullopt;
}

FileLock lock_sandbox(const store::Store& store, const vm::VmId& id) {
  return FileLock::acquire(vm::VmFolder(store, id).path() / "api.lock", LockMode::kExclusive);
}

// Its name becomes durable with the record beside it.
void sync_profile(const store::Store& store, const vm::VmId& id) {
  if (const UniqueFd file = open_if_exists(profile_file({store, id}), O_RDONLY))
    sync_file(file.get(), "a sandbox's profile");
}

Json describe_access(const Node& node, const Exchange& exchange, const vm::VmId& id,
                     const Profile& profile) {
  Json json = describe_identity(id, profile);
  json["domain"] = node.domain_for(exchange);
  if (profile.secure) {
    json["envdAccessToken"] = node.credentials.token(Credentials::Purpose::kEnvd, id.text());
    // Even where the ports are public, the code interpreter's context calls need this one.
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
  const Profile& profile = sandbox.profile;
  Json json = describe_listed(sandbox);
  json.update(describe_access(node, exchange, sandbox.vm.id, profile));
  json["lifecycle"] = {
      {"onTimeout", sandbox.vm.lifetime.on_ttl == vm::Expiry::kPause ? "pause" : "kill"},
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
