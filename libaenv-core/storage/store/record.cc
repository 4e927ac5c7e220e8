#include "storage/store/record.h"

#include "base/json.h"
#include "base/sha256.h"

namespace aenv::store {

void to_json(Json& json, const LayerRef& layer) {
  json = {{"digest", layer.digest}, {"size_bytes", layer.size_bytes}, {"created_by", layer.created_by}};
}

void from_json(const Json& json, LayerRef& layer) {
  json.at("digest").get_to(layer.digest);
  json.at("size_bytes").get_to(layer.size_bytes);
  json.at("created_by").get_to(layer.created_by);
}

void to_json(Json& json, const CommandDefaults& defaults) {
  json["env"] = defaults.env;
  json["user"] = defaults.user;
  json["working_dir"] = defaults.working_dir;
  json["entrypoint"] = defaults.entrypoint;
  json["cmd"] = defaults.cmd;
}

void from_json(const Json& json, CommandDefaults& defaults) {
  json.at("env").get_to(defaults.env);
  json.at("user").get_to(defaults.user);
  json.at("working_dir").get_to(defaults.working_dir);
  json.at("entrypoint").get_to(defaults.entrypoint);
  json.at("cmd").get_to(defaults.cmd);
}

void to_json(Json& json, const Machine& machine) {
  json["vmm"] = machine.vmm;
  json["vmm_version"] = machine.vmm_version;
  json["accel"] = machine.accel;
  json["type"] = machine.type;
  json["cpu_model"] = machine.cpu_model;
  json["cpu_features"] = machine.cpu_features;
  json["devices"] = machine.devices;
  json["cpus"] = machine.cpus;
  json["memory_bytes"] = machine.memory_bytes;
  json["kernel_version"] = machine.kernel_version;
  json["agent_protocol"] = machine.agent_protocol;
  // A record that lacks these must encode as it was stored, or its ID would change.
  if (!machine.architecture.empty()) json["architecture"] = machine.architecture;
  if (!machine.host_cpu.empty()) json["host_cpu"] = machine.host_cpu;
  if (!machine.host_kernel.empty()) json["host_kernel"] = machine.host_kernel;
}

void from_json(const Json& json, Machine& machine) {
  json.at("vmm").get_to(machine.vmm);
  json.at("vmm_version").get_to(machine.vmm_version);
  json.at("accel").get_to(machine.accel);
  json.at("type").get_to(machine.type);
  json.at("cpu_model").get_to(machine.cpu_model);
  json.at("cpu_features").get_to(machine.cpu_features);
  json.at("devices").get_to(machine.devices);
  json.at("cpus").get_to(machine.cpus);
  json.at("memory_bytes").get_to(machine.memory_bytes);
  json.at("kernel_version").get_to(machine.kernel_version);
  json.at("agent_protocol").get_to(machine.agent_protocol);
  machine.architecture = json.value("architecture", "");
  machine.host_cpu = json.value("host_cpu", "");
  machine.host_kernel = json.value("host_kernel", "");
}

void to_json(Json& json, const NetworkLimit& limit) { json = {{"allow", limit.allow}, {"deny", limit.deny}}; }

void from_json(const Json& json, NetworkLimit& limit) {
  json.at("allow").get_to(limit.allow);
  json.at("deny").get_to(limit.deny);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Drive, mount_path, read_only, layers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlobOrigin, layer, blob, blob_size_bytes, media_type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GuestState, machine, memory, device_state, device_state_bytes, drives,
                                   parent, vm)

namespace {

constexpr uint64_t kRecordFormat = 1;

}  // namespace

void to_json(Json& json, const Record& record) {
  json["format"] = kRecordFormat;
  json["kind"] = record.kind();
  json["disk"] = record.disk;
  json["disk_size_bytes"] = record.disk_size_bytes;
  json["defaults"] = record.defaults;
  json["oci_config"] = record.oci_config;
  if (record.guest) json["guest"] = *record.guest;
  if (!record.network_limits.empty()) json["network_limits"] = record.network_limits;
  Json& origin = json["origin"];
  origin["created"] = record.origin.created;
  origin["source"] = record.origin.source;
  if (record.origin.manifest) origin["manifest"] = *record.origin.manifest;
  origin["blobs"] = record.origin.blobs;
}

LayerList Record::all_layers() const {
  LayerList layers = disk;
  if (guest) {
    layers.insert(layers.end(), guest->memory.begin(), guest->memory.end());
    layers.push_back(guest->device_state);
    for (const Drive& drive : guest->drives)
      layers.insert(layers.end(), drive.layers.begin(), drive.layers.end());
  }
  return layers;
}

std::string encode_record(const Record& record) { return dump_json(record, 2) + "\n"; }

namespace {

Record record_from(const Json& json) {
  return decoding("record", [&] {
    if (const auto format = json.at("format").get<uint64_t>(); format > kRecordFormat) {
      fail(ErrorKind::kFailed, "format {} is newer than this aenv knows; upgrade aenv", format);
    }
    Record record;
    json.at("disk").get_to(record.disk);
    json.at("disk_size_bytes").get_to(record.disk_size_bytes);
    json.at("defaults").get_to(record.defaults);
    json.at("oci_config").get_to(record.oci_config);
    record.guest = optional_field<GuestState>(json, "guest");
    if (json.contains("network_limits")) json.at("network_limits").get_to(record.network_limits);
    const Json& origin = json.at("origin");
    origin.at("created").get_to(record.origin.created);
    origin.at("source").get_to(record.origin.source);
    record.origin.manifest = optional_field<Digest>(origin, "manifest");
    origin.at("blobs").get_to(record.origin.blobs);
    return record;
  });
}

RecordId id_of(Json json) {
  decoding("record", [&] { json.erase("origin"); });
  return sha256(dump_json(json));
}

}  // namespace

Record decode_record(std::string_view text) { return record_from(parse_json(text, "record")); }

RecordId id_of_record(std::string_view text) { return id_of(parse_json(text, "record")); }

Record decode_record_with_id(std::string_view text, const RecordId& id) {
  Json json = parse_json(text, "record");
  Record record = record_from(json);
  if (id_of(std::move(json)) != id) fail(ErrorKind::kDamaged, "its content does not match its ID");
  return record;
}

}  // namespace aenv::store
