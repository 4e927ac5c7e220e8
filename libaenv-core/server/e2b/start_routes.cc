// The calls that make sandboxes.

#include "base/json.h"
#include "cluster/cluster.h"
#include "cluster/hand_off.h"
#include "image/oci/pull.h"
#include "server/common/requests.h"
#include "server/common/route.h"
#include "server/e2b/egress.h"
#include "server/e2b/shape.h"
#include "server/e2b/templates.h"
#include "server/e2b/volumes.h"
#include "service/hidden.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kDefaultV1Timeout{15};
constexpr uint64_t kMaxForks = 100;
// This is more drives than any machine type can attach. The limit refuses a long list before any of its
// images are pulled.
constexpr size_t kMaxDrives = 32;
constexpr size_t kMaxMetadataBytes = 16 * kKiB;

store::Labels parse_metadata(const JsonFields& fields) {
  store::Labels labels = fields.text_map("metadata");
  if (labels.contains("") || labels.contains(service::kHiddenLabel))
    fail(ErrorCode::kUsage, "a key of metadata can be neither empty nor {}", service::kHiddenLabel);
  if (store::format_labels(labels).size() > kMaxMetadataBytes)
    fail(ErrorCode::kUsage, "metadata can take at most 16 KiB");
  return labels;
}

std::vector<vm::MountRequest> parse_volumes(const Node& node, const JsonFields& fields) {
  std::vector<vm::MountRequest> mounts;
  for (const auto& [name, path] : parse_volume_mounts(fields)) {
    const store::Volume volume = server::load_volume(node.store, name);
    mounts.push_back({name, vm::parse_mount_path(path), is_read_only(volume)});
  }
  return mounts;
}

vm::VmSpec parse_spec(const Node& node, const JsonFields& fields, bool is_v2) {
  fields.refuse_unsupported({"iam", "customExtensionParams"});
  if (fields.has("mcp")) fail(ErrorCode::kUsage, "mcp is not supported by this server");
  fields.refuse_false("autoPauseMemory", "a pause always keeps memory");
  const JsonFields network = fields.object("network");
  const auto internet = fields.has("allowInternetAccess") ? fields.flag("allowInternetAccess")
                                                          : fields.flag("allow_internet_access");
  vm::Profile profile{.variables = fields.variables("envVars"),
                      .secure = is_v2 || fields.flag("secure").value_or(true),
                      .public_traffic = network.flag("allowPublicTraffic").value_or(true),
                      .auto_resume = fields.object("autoResume").flag("enabled").value_or(false),
                      .masked_host = network.text("maskRequestHost").value_or(""),
                      .egress = parse_egress(network, internet)};
  if (!profile.secure && !profile.public_traffic)
    fail(ErrorCode::kUsage, "allowPublicTraffic: false needs secure: true");
  vm::VmSpec spec;
  spec.network.limit = to_limit(profile.egress);
  spec.profile = std::move(profile);
  spec.labels = parse_metadata(fields);
  spec.volumes = parse_volumes(node, fields);
  spec.lifetime = {
      .ttl = seconds_field(fields, "timeout").value_or(is_v2 ? kDefaultTimeout : kDefaultV1Timeout),
      .on_ttl = fields.flag("autoPause").value_or(false) ? vm::Expiry::kPause : vm::Expiry::kRemove};
  return spec;
}

// Requests with the same Idempotency-Key get the sandbox of the first such request, for as long as that
// sandbox exists.
void start_one(Node& node, Exchange& exchange, const store::Entry& source, const vm::VmSpec& spec) {
  const auto vms = node.service.start_here(source, start_request_of(exchange, spec), node.log);
  const vm::VmId id = vms->ids().at(0);
  vms->keep();
  // A repeated request gets the earlier sandbox's profile. If that sandbox is on another node, its profile
  // cannot be read here, and this request's profile is used.
  const auto earlier = vms->is_replay() ? vm::read_profile({node.store, id}) : std::nullopt;
  exchange.notes.subject = id.text();
  exchange.add_header("X-Agentenv-Sandbox-Id", id.text());
  exchange.reply(201, describe_access(node, exchange, id, earlier.value_or(spec.profile.value())));
}

template <bool IsV2>
void create(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  vm::VmSpec spec = parse_spec(node, fields, IsV2);
  const std::string& word = spec.profile.value().template_id = fields.required_text("templateID");
  start_one(node, exchange, load_template(node, word), spec);
}

void create_cold(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  fields.refuse_unsupported({"extraBootArgs"});
  vm::VmSpec spec = parse_spec(node, fields, false);
  spec.shape = parse_shape(fields);
  if (const auto size = fields.number("diskSizeMB", 1, UINT32_MAX))
    spec.disk_size_bytes =
        with_context("diskSizeMB", [&] { return image::parse_disk_size(std::to_string(*size * kMiB)); });
  const std::vector<JsonFields> drives = fields.objects("attachedDrives");
  if (drives.size() > kMaxDrives)
    fail(ErrorCode::kUsage, "attachedDrives can list at most {} drives", kMaxDrives);
  for (const JsonFields& drive : drives) {
    drive.refuse_unsupported({"subPath", "diskSizeMB"});
    const std::string path =
        vm::parse_mount_path(drive.text("mountPath").value_or("/mnt/" + drive.required_text("driveID")));
    spec.drives.push_back(
        {load_image(node, drive.object("source").required_text("image"), std::nullopt, false), path,
         drive.flag("readOnly").value_or(true)});
  }
  const std::string& word = spec.profile.value().template_id = fields.required_text("image");
  const store::Entry source = load_image(node, word, spec.disk_size_bytes, false);
  // A snapshot must be told to boot afresh. An image need not be, since restoring its cached boot is
  // equivalent to booting it.
  spec.cold = source.record.is_snapshot();
  start_one(node, exchange, source, spec);
}

std::vector<vm::VmId> start_forks(Node& node, const Exchange& exchange, const vm::VmRecord& parent,
                                  uint32_t count, const vm::LifetimeChange& lifetime) try {
  service::StartRequest request = start_request_of(exchange, {.lifetime = lifetime}, count);
  request.key = {};  // a repeated fork makes new sandboxes
  const auto vms = node.service.start_here(parent.id, request, node.log);
  std::vector<vm::VmId> ids = vms->ids();
  vms->keep();
  return ids;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kOverloaded || !node.cluster || !node.cluster->repository) throw;
  return node.metrics.stage("spill",
                            [&] { return cluster::fork_elsewhere(*node.cluster, parent, count, lifetime); });
}

void fork(Node& node, Exchange& exchange, const Parameters& parameters) {
  const JsonFields fields = exchange.read_fields();
  const Sandbox parent = load_sandbox(node, exchange, parameters[0]);
  const auto count = static_cast<uint32_t>(fields.number("count", 1, kMaxForks).value_or(1));
  const vm::Lifetime& own = parent.vm.lifetime;
  const vm::LifetimeChange lifetime{seconds_field(fields, "timeout").value_or(own.ttl), own.on_ttl, own.idle};
  Json results = Json::array();
  for (const vm::VmId& id : start_forks(node, exchange, parent.vm, count, lifetime))
    results.push_back({{"sandbox", describe_access(node, exchange, id, parent.profile)}});
  exchange.reply(201, results);
}

}  // namespace

Routes start_routes() {
  using enum Routing;
  return {{"POST", "/v2/sandboxes", create<true>, kBestForSandbox},
          {"POST", "/sandboxes", create<false>, kBestForSandbox},
          {"POST", "/sandboxes-cold", create_cold, kBestForSandbox},
          {"POST", "/sandboxes/*/fork", fork, kOwner}};
}

}  // namespace aenv::server
