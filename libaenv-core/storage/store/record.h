#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/digest.h"
#include "storage/store/recipe.h"

namespace aenv::store {

// Names an image or snapshot: the digest of its record without the origin.
using RecordId = Digest;

struct LayerRef {
  Digest digest;  // of the uncompressed layer file
  uint64_t size_bytes = 0;
  std::string created_by;  // for people: the build step or snapshot that made it

  bool operator==(const LayerRef&) const = default;
};
// Bottom first.
using LayerList = std::vector<LayerRef>;

// What commands in the guest start with, as an OCI image gives it.
struct CommandDefaults {
  std::vector<std::string> env;  // "KEY=VALUE"
  std::string user;
  std::string working_dir;
  std::vector<std::string> entrypoint;
  std::vector<std::string> cmd;
};

// The virtual hardware that a guest's memory belongs to. A restore is built from this alone.
struct Machine {
  std::string architecture;  // as uname gives it; empty means x86_64
  std::string vmm;           // "qemu" or "firecracker"
  std::string vmm_version;
  std::string accel;  // "kvm", "pvm" or "tcg"
  std::string type;   // the VMM's name for the machine type
  std::string cpu_model;
  std::vector<std::string> cpu_features;  // the host's features, if the guest runs directly on the host's CPU
  std::vector<std::string> devices;       // in the order of their slots
  uint32_t cpus = 0;
  uint64_t memory_bytes = 0;
  std::string kernel_version;
  uint32_t agent_protocol = 0;
  // The host on which the guest last ran with hardware virtualisation. Empty for an emulated guest, or if it
  // was not recorded.
  std::string host_cpu;     // "VENDOR-FAMILY-MODEL"
  std::string host_kernel;  // the kernel's release, as uname gives it
};

enum class DiskRole {
  kDrive,    // the root disk, a drive or a volume
  kModules,  // the modules of the guest's kernel, which the agent mounts where it needs them
  kCopy,     // a host folder that --copy has brought, whose files count as the root disk's
};

// A further disk, mounted in the guest.
struct Drive {
  std::string mount_path;
  bool read_only = false;
  LayerList layers;
  DiskRole role = DiskRole::kDrive;
};

// What a snapshot has beyond an image.
struct GuestState {
  Machine machine;
  LayerList memory;
  // The VMM's CPU and device state: the first `device_state_bytes` of this layer's disk.
  LayerRef device_state;
  uint64_t device_state_bytes = 0;
  std::vector<Drive> drives;
  // The VM's previous snapshot, or else the template that the VM was started from. That record may since have
  // been removed.
  RecordId parent;
  std::string vm;                 // the ID of the VM that the snapshot was taken of
  std::set<std::string> secrets;  // the IDs of the secrets that the memory may hold
};

// A network policy that can only narrow what the operator allows. The rules have the syntax of aenv-net(1).
struct NetworkLimit {
  std::vector<std::string> allow;
  std::vector<std::string> deny;

  bool operator==(const NetworkLimit&) const = default;
};

// The blob from which one layer was pulled.
struct BlobOrigin {
  Digest layer;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  std::string media_type;
};

// Where and when this copy of a record came from. The origin is not part of the ID, so an image has one ID
// however it was pulled.
struct Origin {
  std::string created;  // as timestamp_now gives it
  std::string source;   // never a host path
  std::optional<Digest> manifest;
  std::vector<BlobOrigin> blobs;
};

struct SavedService;

// An image, or with `guest` a snapshot. A published record never changes.
struct Record {
  LayerList disk;
  uint64_t disk_size_bytes = 0;
  CommandDefaults defaults;
  std::string oci_config;  // the image's configuration, byte for byte; may be empty
  std::optional<GuestState> guest;
  std::vector<NetworkLimit> network_limits;  // all of these limits apply together
  Origin origin;
  std::optional<Recipe> recipe;
  std::vector<SavedService> services;
  // For an image that was made of a VM's disk, the IDs of the secrets that the VM was given.
  std::set<std::string> secrets_on_disk;

  [[nodiscard]] bool is_snapshot() const { return guest.has_value(); }
  [[nodiscard]] const char* kind() const { return guest ? "snapshot" : "image"; }
  // Disk, memory, device state and drives, and those of the services.
  [[nodiscard]] LayerList all_layers() const;
};

// A snapshot of one of a VM's services, which is part of the VM's own snapshot. It has no services itself.
struct SavedService {
  std::string name;
  Record record;
};

// Converts a record to its stored text and back. Decoding throws kDamaged, and ignores fields that a later
// version added.
std::string encode_record(const Record& record);
Record decode_record(std::string_view text);
RecordId id_of_record(std::string_view text);
// Like decode_record, but also throws kDamaged unless the text has this ID.
Record decode_record_with_id(std::string_view text, const RecordId& id);

void serialize(Codec& codec, LayerRef& layer);
void serialize(Codec& codec, DiskRole& role);
void serialize(Codec& codec, CommandDefaults& defaults);
void serialize(Codec& codec, Machine& machine);
void serialize(Codec& codec, NetworkLimit& limit);
void serialize(Codec& codec, Record& record);

}  // namespace aenv::store
