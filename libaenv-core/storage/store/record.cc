#include "storage/store/record.h"

#include <array>

#include "base/codec.h"
#include "base/error.h"
#include "base/sha256.h"

namespace aenv::store {

void serialize(Codec& codec, LayerRef& layer) {
  codec.required("digest", layer.digest);
  codec.required("size_bytes", layer.size_bytes);
  codec.required("created_by", layer.created_by);
}

void serialize(Codec& codec, CommandDefaults& defaults) {
  codec.required("env", defaults.env);
  codec.required("user", defaults.user);
  codec.required("working_dir", defaults.working_dir);
  codec.required("entrypoint", defaults.entrypoint);
  codec.required("cmd", defaults.cmd);
}

void serialize(Codec& codec, Machine& machine) {
  codec.required("vmm", machine.vmm);
  codec.required("vmm_version", machine.vmm_version);
  codec.required("accel", machine.accel);
  codec.required("type", machine.type);
  codec.required("cpu_model", machine.cpu_model);
  codec.required("cpu_features", machine.cpu_features);
  codec.required("devices", machine.devices);
  codec.required("cpus", machine.cpus);
  codec.required("memory_bytes", machine.memory_bytes);
  codec.required("kernel_version", machine.kernel_version);
  codec.required("agent_protocol", machine.agent_protocol);
  // These three fields are left out when they are empty. A stored record that lacks them must encode to the
  // same text again, or its ID would change.
  codec.optional("architecture", machine.architecture);
  codec.optional("host_cpu", machine.host_cpu);
  codec.optional("host_kernel", machine.host_kernel);
}

void serialize(Codec& codec, NetworkLimit& limit) {
  codec.required("allow", limit.allow);
  codec.required("deny", limit.deny);
}

void serialize(Codec& codec, DiskRole& role) {
  static constexpr auto kWords = std::to_array<std::string_view>({"drive", "modules", "copy"});
  codec.as_word(role, kWords);
}

void serialize(Codec& codec, Drive& drive) {
  codec.required("mount_path", drive.mount_path);
  codec.required("read_only", drive.read_only);
  codec.required("layers", drive.layers);
  codec.optional("role", drive.role);
}

void serialize(Codec& codec, BlobOrigin& origin) {
  codec.required("layer", origin.layer);
  codec.required("blob", origin.blob);
  codec.required("blob_size_bytes", origin.blob_size_bytes);
  codec.required("media_type", origin.media_type);
}

void serialize(Codec& codec, GuestState& guest) {
  codec.required("machine", guest.machine);
  codec.required("memory", guest.memory);
  codec.required("device_state", guest.device_state);
  codec.required("device_state_bytes", guest.device_state_bytes);
  codec.required("drives", guest.drives);
  codec.required("parent", guest.parent);
  codec.required("vm", guest.vm);
  codec.optional("secrets", guest.secrets);
}

void serialize(Codec& codec, Origin& origin) {
  codec.required("created", origin.created);
  codec.required("source", origin.source);
  codec.optional("manifest", origin.manifest);
  codec.required("blobs", origin.blobs);
}

namespace {

// The fields that a saved service has too.
void serialize_own_fields(Codec& codec, Record& record) {
  codec.required("disk", record.disk);
  codec.required("disk_size_bytes", record.disk_size_bytes);
  codec.required("defaults", record.defaults);
  codec.required("oci_config", record.oci_config);
  codec.optional("guest", record.guest);
  codec.optional("network_limits", record.network_limits);
  codec.optional("recipe", record.recipe);
}

}  // namespace

void serialize(Codec& codec, SavedService& service) {
  codec.required("name", service.name);
  serialize_own_fields(codec, service.record);
  if (!service.record.guest) Codec::reject("a snapshot");
}

void serialize(Codec& codec, Record& record) {
  constexpr uint64_t kRecordFormat = 1;
  codec.format("format", kRecordFormat);
  // This field is only for people who read the file. The code looks at `guest`.
  codec.defaulted("kind", std::string(record.kind()));
  serialize_own_fields(codec, record);
  codec.optional("services", record.services);
  codec.optional("secrets_on_disk", record.secrets_on_disk);
  codec.required("origin", record.origin);
}

LayerList Record::all_layers() const {
  LayerList layers = disk;
  if (guest) {
    layers.insert(layers.end(), guest->memory.begin(), guest->memory.end());
    layers.push_back(guest->device_state);
    for (const Drive& drive : guest->drives)
      layers.insert(layers.end(), drive.layers.begin(), drive.layers.end());
  }
  for (const SavedService& service : services) {
    const LayerList more = service.record.all_layers();
    layers.insert(layers.end(), more.begin(), more.end());
  }
  return layers;
}

std::string encode_record(const Record& record) { return to_json_text(record, 2) + "\n"; }

namespace {

RecordId id_of(const Document& record) { return sha256(record.without("origin", "record").text()); }

}  // namespace

Record decode_record(std::string_view text) { return from_json_text<Record>(text, "record"); }

RecordId id_of_record(std::string_view text) { return id_of(Document::parse(text, "record")); }

Record decode_record_with_id(std::string_view text, const RecordId& id) {
  const Document document = Document::parse(text, "record");
  auto record = document.as<Record>("record");
  if (id_of(document) != id) fail(ErrorCode::kDamaged, "its content does not match its ID");
  return record;
}

}  // namespace aenv::store
