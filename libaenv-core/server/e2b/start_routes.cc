// The calls that make sandboxes.

#include "service/admission.h"
#include "server/e2b/egress.h"
#include "cluster/cluster.h"
#include "service/hidden.h"
#include "service/lifecycle.h"
#include "cluster/moves.h"
#include "cluster/migration_record.h"
#include "server/e2b/retention.h"
#include "server/node/router.h"
#include "server/e2b/shape.h"
#include "server/e2b/templates.h"
#include "server/e2b/volumes.h"
#include "base/json.h"
#include "image/oci/pull.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kUsualV1Timeout{15};
constexpr uint64_t kMaxForks = 100;
// No machine has as many slots for disks. This refuses a long list before any of it is pulled.
constexpr size_t kMaxDrives = 32;
constexpr size_t kMaxMetadataBytes = 16 * kKiB;

struct Order {
  vm::StartOptions options;
  Profile profile;
  RequestKey key;
};

store::Labels parse_metadata(const JsonFields& fields) {
  store::Labels labels = fields.text_map("metadata");
  if (labels.contains("") || labels.contains(kHiddenLabel))
    refuse(400, "a key of metadata can be neither empty nor {}", kHiddenLabel);
  if (store::format_labels(labels).size() > kMaxMetadataBytes)
    refuse(400, "metadata can take at most 16 KiB");
  return labels;
}

std::vector<vm::MountRequest> parse_volumes(const Node& node, const JsonFields& fields) {
  std::vector<vm::MountRequest> mounts;
  for (const auto& [name, path] : parse_volume_mounts(fields)) {
    const store::Volume volume = server::load_volume(node.store, name);
    await_volume(node.store, volume);
    mounts.push_back({name, vm::parse_mount_path(path), is_read_only(volume)});
  }
  return mounts;
}

Order parse_order(const Node& node, const JsonFields& fields, bool is_v2) {
  fields.refuse_unsupported({"iam", "customExtensionParams"});
  if (fields.has("mcp")) refuse(400, "mcp is not supported by this server");
  fields.refuse_false("autoPauseMemory", "a pause always keeps memory");
  const JsonFields network = fields.object("network");
  const auto internet = fields.has("allowInternetAccess") ? fields.flag("allowInternetAccess")
                                                          : fields.flag("allow_internet_access");
  Order order{.profile = {.variables = fields.variables("envVars"),
                          .secure = is_v2 || fields.flag("secure").value_or(true),
                          .public_traffic = network.flag("allowPublicTraffic").value_or(true),
                          .auto_resume = fields.object("autoResume").flag("enabled").value_or(false),
                          .masked_host = network.text("maskRequestHost").value_or(""),
                          .egress = parse_egress(network, internet)}};
  if (!order.profile.secure && !order.profile.public_traffic)
    refuse(400, "allowPublicTraffic: false needs secure: true");
  order.options.network.limit = to_limit(order.profile.egress);
  order.options.labels = parse_metadata(fields);
  order.options.volumes = parse_volumes(node, fields);
  order.options.lifetime = {
      .ttl = seconds_field(fields, "timeout").value_or(is_v2 ? kUsualTimeout : kUsualV1Timeout),
      .on_ttl =
          fields.flag("autoPause").value_or(false) ? vm::Expiry::kPause : vm::Expiry::kRemove};
  return order;
}

// All start or none is left, also if the client or the server goes first. `announce` tells the client.
void start(Node& node, Exchange& exchange, const char* stage, const vm::Source& source,
           const Order& order, uint64_t memory_bytes,
           const std::function<void(const std::vector<vm::VmId>&)>& announce) {
  vm::NewVms vms = [&] {
    const auto ticket = admit_new(node, order.options.count, memory_bytes);
    check_client(exchange);
    return node.metrics.stage(stage, [&] {
      return vm::start_vms(node.store, node.settings, source, order.options, node.log);
    });
  }();
  const std::vector<vm::VmId> ids = vms.ids();
  try {
    for (const vm::VmId& id : ids) write_profile({node.store, id}, order.profile, Durability::kCrash);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotFound) throw;
    refuse(400, "the sandbox's timeout ran out as it started");
  }
  check_client(exchange);
  if (const auto earlier = enrol(node, ids, order.key)) {
    vms.remove(node.log);
    return announce({*earlier});
  }
  vms.keep();
  const ScopeExit sync([&] {
    for (const vm::VmId& id : ids) sync_profile(node.store, id);
  });
  announce(ids);
}

void announce_one(const Node& node, Exchange& exchange, const vm::VmId& id, const Profile& profile) {
  exchange.notes.sandbox = id.text();
  exchange.add_header("X-Agentenv-Sandbox-Id", id.text());
  exchange.reply(201, describe_access(node, exchange, id, profile));
}

// Requests with one Idempotency-Key take turns, and get the first one's sandbox for as long as that exists.
void start_one(Node& node, Exchange& exchange, const store::Entry& source, Order order) {
  order.key = RequestKey::of(exchange);
  if (const auto earlier = find_earlier(node, order.key))
    return announce_one(node, exchange, *earlier, order.profile);
  const bool keeps_key = !order.key.hash.empty() && !node.cluster;
  // This runs after the reply, and after the key's lock is released.
  const ScopeExit tidy([&] {
    if (keeps_key) tidy_request_keys(node.store);
  });
  std::optional<FileLock> turn;
  if (keeps_key) {
    const Path file = request_key_file(node.store, order.key.hash);
    make_directories(file.parent_path());
    turn = FileLock::acquire(file, LockMode::kExclusive, Deadline::after(exchange.patience()));
    if (const auto earlier = find_sandbox(node.store, read_file(file)))
      return announce_one(node, exchange, earlier->vm.id, earlier->profile);
  }
  const uint64_t memory_bytes = memory_for(node, order.options.shape, source.record);
  start(node, exchange, "start", source, order, memory_bytes, [&](const std::vector<vm::VmId>& ids) {
    if (turn)
      write_all(open_file(fd_path(turn->fd()), O_WRONLY | O_TRUNC).get(), as_bytes(ids[0].text()),
                "a request's key");
    announce_one(node, exchange, ids[0], order.profile);
  });
}

template <bool IsV2>
void create(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  Order order = parse_order(node, fields, IsV2);
  order.profile.template_id = fields.required_text("templateID");
  start_one(node, exchange, load_template(node, order.profile.template_id), order);
}

void create_cold(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  fields.refuse_unsupported({"extraBootArgs"});
  Order order = parse_order(node, fields, false);
  vm::StartOptions& options = order.options;
  options.shape = parse_shape(fields);
  if (const auto size = fields.number("diskSizeMB", 1, UINT32_MAX))
    options.disk_size_bytes =
        with_context("diskSizeMB", [&] { return image::parse_disk_size(std::to_string(*size * kMiB)); });
  const std::vector<JsonFields> drives = fields.objects("attachedDrives");
  if (drives.size() > kMaxDrives) refuse(400, "attachedDrives can list at most {} drives", kMaxDrives);
  for (const JsonFields& drive : drives) {
    drive.refuse_unsupported({"subPath", "diskSizeMB"});
    const std::string path =
        vm::parse_mount_path(drive.text("mountPath").value_or("/mnt/" + drive.required_text("driveID")));
    options.drives.push_back(
        {load_image(node, drive.object("source").required_text("image"), std::nullopt, false), path,
         drive.flag("readOnly").value_or(true)});
  }
  order.profile.template_id = fields.required_text("image");
  const store::Entry source = load_image(node, order.profile.template_id, options.disk_size_bytes, false);
  // An image's first boot is kept, and restoring that gives the same as booting.
  options.cold = source.record.is_snapshot();
  start_one(node, exchange, source, order);
}

void fork(Node& node, Exchange& exchange, const Parameters& parameters) {
  const JsonFields fields = exchange.read_fields();
  const Sandbox parent = load_sandbox(node, exchange, parameters[0]);
  Order order{.profile = parent.profile};
  order.options.count = static_cast<uint32_t>(fields.number("count", 1, kMaxForks).value_or(1));
  const vm::Lifetime& lifetime = parent.vm.lifetime;
  order.options.lifetime = {seconds_field(fields, "timeout").value_or(lifetime.ttl), lifetime.on_ttl,
                            lifetime.idle};
  const auto announce = [&](const std::vector<vm::VmId>& ids) {
    Json results = Json::array();
    for (const vm::VmId& id : ids)
      results.push_back({{"sandbox", describe_access(node, exchange, id, order.profile)}});
    exchange.reply(201, results);
  };
  try {
    start(node, exchange, "fork", parent.vm.id, order, parent.vm.checkpoint.machine.memory_bytes, announce);
  } catch (const HttpError& error) {
    if (error.status() != 429 || !node.cluster || !node.cluster->repository) throw;
    announce(node.metrics.stage(
        "spill", [&] { return spill_forks(node, parent, order.options.count, order.options.lifetime); }));
  }
}

// One child of a sandbox whose own node is full.
void take_fork(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const Json request = parse_json(exchange.read_whole_body(4 * kMiB), "the request");
  const auto [parent, manifest] = MigrationRecord::decode(request.at("passport").get<std::string>());
  const Order order{.options = {.disk_iops = parent.vm.limits.iops,
                                .disk_bytes_per_second = parent.vm.limits.bytes_per_second,
                                .network = {.mode = parent.vm.network.mode, .limit = parent.vm.network.limit},
                                .labels = parent.vm.labels,
                                .lifetime = request.at("lifetime")},
                    .profile = parent.profile,
                    .key = {request.at("request"), request.at("attempt")}};
  const uint64_t memory_bytes = parent.vm.checkpoint.machine.memory_bytes;
  // A full node need not fetch anything.
  node.capacity.admit(1, memory_bytes);
  store::Workspace workspace(node.store);
  const store::RecordId snapshot = node.cluster->require_repository().pull(workspace, manifest);
  start(node, exchange, "fork", store::resolve(node.store, snapshot.hex()), order, memory_bytes,
        [&](const std::vector<vm::VmId>& ids) {
          exchange.reply(201, {{"id", ids[0].text()}});
        });
}

}  // namespace

Routes start_routes() {
  return {{"POST", "/v2/sandboxes", create<true>},
          {"POST", "/sandboxes", create<false>},
          {"POST", "/sandboxes-cold", create_cold},
          {"POST", "/sandboxes/*/fork", fork},
          {"POST", "/cluster/forks", take_fork, Access::kMember}};
}

}  // namespace aenv::server
