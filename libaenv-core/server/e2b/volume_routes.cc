// The calls that make, list and remove volumes.

#include "base/damage.h"
#include "base/json.h"
#include "image/ext4/empty_disk.h"
#include "image/ext4/format.h"
#include "image/oci/pull.h"
#include "server/common/route.h"
#include "server/e2b/templates.h"
#include "server/e2b/volumes.h"
#include "vm/ops/volume_use.h"
#include "vm/ops/volumes.h"

namespace aenv::server {
namespace {

Json describe(const store::Volume& volume) {
  return {{"volumeID", volume.name},
          {"name", volume.name},
          {"sizeMB", volume.size_bytes / kMiB},
          {"mode", is_read_only(volume) ? "ro" : "exclusive"},
          {"status", "ready"}};
}

void reply_with_token(const Node& node, Exchange& exchange, int status, const std::string& name) {
  const store::Volume volume = server::load_volume(node.store, name);
  Json json = describe(volume);
  json["token"] = node.credentials.token(Credentials::Purpose::kVolume, volume.id);
  json["domain"] = node.domain_for(exchange);
  exchange.reply(status, json);
}

void release_if_gone(const Node& node, const std::string& name) {
  if (!store::volume_exists(node.store, name)) node.service.ownership().release_volume(name);
}

void create_volume(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const JsonFields fields = exchange.read_fields();
  store::Volume volume{.name = fields.required_text("name")};
  store::check_volume_name(volume.name);
  const std::string mode = fields.text("mode").value_or("exclusive");
  if (mode != "exclusive" && mode != "ro") fail(ErrorCode::kUsage, "mode must be exclusive or ro");
  if (mode == "ro") volume.labels[kReadOnlyLabel] = "";
  if (fields.has("sizeMB") + fields.has("image") + fields.has("fromVolume") > 1)
    fail(ErrorCode::kUsage, "give at most one of sizeMB, image and fromVolume");
  node.capacity.check_disk_room(1);
  const auto taken = [&] { fail(ErrorCode::kConflict, "there is already a volume '{}'", volume.name); };
  if (store::volume_exists(node.store, volume.name)) taken();
  if (!node.service.ownership().claim_volume(volume.name)) taken();
  const ScopeExit release([&] { release_if_gone(node, volume.name); });

  if (const auto source = fields.text("fromVolume")) {
    vm::clone_volume(node.store, server::load_volume(node.store, *source).name, volume.name, volume.labels,
                     node.log);
    return reply_with_token(node, exchange, 201, volume.name);
  }
  store::Workspace workspace(node.store);
  if (const auto word = fields.text("image")) {
    const store::Record record = load_image(node, *word, std::nullopt, false).record;
    workspace.lease_layers(record.disk);
    volume.size_bytes = record.disk_size_bytes;
    volume.layers = record.disk;
  } else {
    const uint64_t size_mib =
        fields.number("sizeMB", 1, UINT32_MAX).value_or(image::kDefaultDiskBytes / kMiB);
    volume.size_bytes =
        with_context("sizeMB", [&] { return image::parse_disk_size(std::to_string(size_mib * kMiB)); });
    volume.layers = {image::make_empty_disk(workspace, volume.size_bytes)};
    volume.layers.front().created_by = store::kEmptyVolumeMark;
  }
  if (!store::add_volume(node.store, volume)) taken();
  reply_with_token(node, exchange, 201, volume.name);
}

void get_volume(Node& node, Exchange& exchange, const Parameters& parameters) {
  reply_with_token(node, exchange, 200, parameters[0]);
}

void list_volumes(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  Json volumes = Json::array();
  for (const std::string& name : store::list_volume_names(node.store)) {
    try {
      if (const auto volume = store::find_volume(node.store, name)) volumes.push_back(describe(*volume));
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      node.log.warn(error.what());
    }
  }
  exchange.reply(200, volumes);
}

void remove(Node& node, Exchange& exchange, const Parameters& parameters) {
  const store::Volume volume = server::load_volume(node.store, parameters[0]);
  const FileLock access = service::lock_volume_access(node.store, volume);
  if (const auto users = vm::find_volume_users(node.store)[volume.id]; !users.empty())
    fail(ErrorCode::kConflict, "the volume '{}' is mounted in sandbox {}", volume.name,
         users.front().vm.text());
  vm::remove_volume(node.store, volume.name, false);
  remove_tree(service::volume_access_lock_file(node.store, volume));
  release_if_gone(node, volume.name);
  exchange.reply(204);
}

}  // namespace

Routes volume_routes() {
  using enum Routing;
  return {{"POST", "/volumes", create_volume, kBestForVolume},
          {"GET", "/volumes", list_volumes, kJoinVolumeLists},
          {"GET", "/volumes/*", get_volume, kVolumeHolder},
          {"DELETE", "/volumes/*", remove, kVolumeHolder}};
}

}  // namespace aenv::server
