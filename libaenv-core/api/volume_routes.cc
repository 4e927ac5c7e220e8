// The calls that make, list and remove volumes.

#include "api/admission.h"
#include "api/fleet.h"
#include "api/router.h"
#include "api/templates.h"
#include "api/volumes.h"
#include "base/damage.h"
#include "base/json.h"
#include "cluster/volumes.h"
#include "image/empty_disk.h"
#include "image/ext4_format.h"
#include "image/pull.h"
#include "sandbox/volume_use.h"
#include "sandbox/volumes.h"

namespace aenv::api {
namespace {

Json describe(const store::Volume& volume) {
  return {{"volumeID", volume.name},
          {"name", volume.name},
          {"sizeMB", volume.size_bytes / kMiB},
          {"mode", is_read_only(volume) ? "ro" : "exclusive"},
          {"status", "ready"}};
}

void reply_with_token(const Node& node, Exchange& exchange, int status, const std::string& name) {
  const store::Volume volume = api::load_volume(node.store, name);
  Json json = describe(volume);
  json["token"] = node.credentials.token(Credentials::Purpose::kVolume, volume.id);
  json["domain"] = node.domain_for(exchange);
  exchange.reply(status, json);
}

void release_if_gone(const Node& node, const std::string& name) {
  if (node.fleet && !store::volume_exists(node.store, name))
    cluster::release_volume(node.fleet->etcd, name, node.fleet->name());
}

void create(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const Fields fields = exchange.read_fields();
  store::Volume volume{.name = fields.required_text("name")};
  store::check_volume_name(volume.name);
  const std::string mode = fields.text("mode").value_or("exclusive");
  if (mode != "exclusive" && mode != "ro") refuse(400, "mode must be exclusive or ro");
  if (mode == "ro") volume.labels[kReadOnlyLabel] = "";
  if (fields.has("sizeMB") + fields.has("image") + fields.has("fromVolume") > 1)
    refuse(400, "give at most one of sizeMB, image and fromVolume");
  check_disk_room(node);
  const auto taken = [&] { refuse(409, "there is already a volume '{}'", volume.name); };
  if (store::volume_exists(node.store, volume.name)) taken();
  if (node.fleet && !cluster::claim_volume(node.fleet->etcd, volume.name, node.fleet->name())) taken();
  const ScopeExit release([&] { release_if_gone(node, volume.name); });

  if (const auto source = fields.text("fromVolume")) {
    sandbox::clone_volume(node.store, api::load_volume(node.store, *source).name, volume.name, volume.labels,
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

void get(Node& node, Exchange& exchange, const Parameters& parameters) {
  reply_with_token(node, exchange, 200, parameters[0]);
}

void list(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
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
  const store::Volume volume = api::load_volume(node.store, parameters[0]);
  const FileLock turn = await_volume(node.store, volume);
  if (const auto users = sandbox::find_volume_users(node.store)[volume.id]; !users.empty())
    refuse(409, "the volume '{}' is mounted in sandbox {}", volume.name, users.front().vm.text());
  sandbox::remove_volume(node.store, volume.name, false);
  remove_tree(volume_turn_file(node.store, volume));
  release_if_gone(node, volume.name);
  exchange.reply(204);
}

}  // namespace

Routes volume_routes() {
  return {{"POST", "/volumes", create},
          {"GET", "/volumes", list},
          {"GET", "/volumes/*", get},
          {"DELETE", "/volumes/*", remove}};
}

}  // namespace aenv::api
