#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/process.h"
#include "storage/store/labels.h"
#include "vm/model/checkpoint.h"
#include "vm/model/lifetime.h"
#include "vm/model/network_choice.h"
#include "vm/model/spec.h"
#include "vmm/driver/vmm.h"

// How VMs are stored in the state directory.
namespace aenv::vm {

class VmId {
 public:
  VmId() = default;
  static VmId random();
  static std::optional<VmId> parse(std::string_view text);

  [[nodiscard]] const std::string& text() const { return text_; }
  auto operator<=>(const VmId&) const = default;

 private:
  explicit VmId(std::string text) : text_(std::move(text)) {}
  std::string text_;
};

enum class VmState {
  kStarting,
  kRunning,
  kPaused,
  kFailed,  // its guest or its VMM ended, or its disk became unusable
  kLost,    // its supervisor was killed, or the host went down; never stored
};
std::string_view to_string(VmState state);
std::vector<std::string> state_names();

// Says that the VM's disk in `slot` is a volume. Forks and snapshots have that disk as a plain drive.
struct VolumeUse {
  std::string name;
  std::string id;
  size_t slot = 0;
  bool read_only = false;
};

// The VM whose place a new VM is to take, in a reset. See ops/reset.h.
struct Replaced {
  VmId id;
  std::string name;
  std::string created;
  std::vector<VolumeUse> volumes;  // with their slots in the new VM
  Milliseconds reset_at{0};        // that of the old VM, until its place is taken
};

struct VmRecord {
  VmId id;
  std::string name;
  std::string created;
  store::RecordId source;  // the image or snapshot that it, or the VM it was forked from, began as
  VmState state = VmState::kStarting;
  std::string failure;
  VmSpec kept;  // only the fields that are InFork::kKept
  NetworkChoice network;
  bool online = false;       // whether it had a network when it last ran
  vmm::Isolation isolation;  // of the VMM that last ran this VM or its parent
  store::Labels labels;
  Lifetime lifetime;
  std::vector<VolumeUse> volumes;
  std::string pool;  // the pool in which it waits for a start
  // While the VM runs, this lacks what has happened since its last snapshot, fork or pause.
  Checkpoint checkpoint;
  std::optional<ProcessId> supervisor;
  std::optional<ProcessId> vmm;
  // Facts about how the VM runs on this host, as `aenv-vm inspect` shows them.
  std::map<std::string, std::string> runtime;
  std::set<std::string> sent_copies;  // as in Amendment
  Milliseconds reset_at{0};           // since the epoch, or zero if it has never been reset
  std::optional<Replaced> replaces;

  // For messages: its name, else its ID.
  [[nodiscard]] const std::string& label() const { return name.empty() ? id.text() : name; }
  [[nodiscard]] bool writes_volumes() const;
};

// The record that a VM will have once it has taken the place of the one that it `replaces`, if any.
VmRecord after_replacing(VmRecord record);
// The IDs of the VM's services, by their names.
std::map<std::string, VmId> services_of(const VmRecord& record);
// Whether the VM has failed or is lost.
bool has_ended(const VmRecord& record);
// Whether the VM was paused for being idle, and so is resumed by whatever next uses it.
bool is_asleep(const VmRecord& record);
// What the guest and hooks are told about a VM: one line of JSON.
std::string metadata_of(const VmRecord& record);

// The files of one VM. The VM's lock prevents two processes from running or changing the VM at once. Only its
// exclusive holder may change the files: its supervisor, or a command while there is none.
class VmFolder {
 public:
  VmFolder(const store::Store& store, const VmId& id) : VmFolder(store, store.vms() / id.text()) {}
  // For a VM's folder that is outside vms/, such as a draft that is yet to be registered.
  VmFolder(store::Store store, Path path) : store_(std::move(store)), path_(std::move(path)) {}

  [[nodiscard]] const store::Store& store() const { return store_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Path record_file() const { return path_ / "vm.json"; }
  [[nodiscard]] Path profile_file() const { return path_ / "api.json"; }
  // A running VM's supervisor holds this lock, as does whoever makes the VM or changes it while it is paused.
  // It keeps two processes from running or changing one VM at once.
  [[nodiscard]] Path lock_file() const { return path_ / "lock"; }
  // Held while a reset ends the guest and puts another in its place, so that the VM does not look lost.
  [[nodiscard]] Path reset_lock_file() const { return path_ / "reset.lock"; }
  [[nodiscard]] Path console_log() const { return path_ / "console.log"; }
  // While this exists the VM does not resume, since another node of its cluster may have taken it over.
  [[nodiscard]] Path fence() const { return path_ / "fence"; }
  [[nodiscard]] LayerPlace layers() const { return {store_, path_}; }
  // The folder for what exists only while the VM runs.
  [[nodiscard]] Path live() const { return path_ / "live"; }
  [[nodiscard]] Path agent_socket() const { return live() / "agent.sock"; }
  [[nodiscard]] Path control_socket() const { return live() / "control.sock"; }
  [[nodiscard]] Path vmm_folder() const { return live() / "vmm"; }
  [[nodiscard]] Path upper(size_t slot) const { return live() / ("disk" + std::to_string(slot)); }

  // The record as it is stored. Empty if the VM is gone.
  [[nodiscard]] std::optional<VmRecord> read() const;
  // Like `read`, but the state is kLost if the VM should have a supervisor and has none, or if the record
  // cannot be read.
  [[nodiscard]] std::optional<VmRecord> observe() const;
  // The record of a VM that writes a volume is always written durably.
  void write(const VmRecord& record, Durability durability) const;

 private:
  store::Store store_;
  Path path_;
};

// Finds the VM that `word` stands for: a name, an ID or a unique prefix of an ID. Throws kUsage if the word
// could mean two VMs. A word that was once used as a name is never taken for a prefix.
std::optional<VmId> try_resolve_vm(const store::Store& store, std::string_view word);
// Like try_resolve_vm, but an unknown word is kNotFound.
VmId resolve_vm(const store::Store& store, std::string_view word);
Error no_such_vm(std::string_view word);
// The record as VmFolder::observe gives it. A VM that is gone is kNotFound.
VmRecord load_vm(const store::Store& store, const VmId& id);
std::vector<VmId> list_vm_ids(const store::Store& store);
// The records as VmFolder::observe gives them, oldest first.
std::vector<VmRecord> list_vms(const store::Store& store);

// Moves a prepared folder into place, under the record's name if it has one. A name in use is an error.
void register_vm(const store::Store& store, const VmFolder& draft, const VmRecord& record);
// Registers the name of a VM whose folder is in place already, and which has had no name.
void register_name(const store::Store& store, const VmRecord& record);
// Makes a VM disappear at once, then deletes its files. Needs no free space. Its processes must be gone.
void discard_vm(const store::Store& store, const VmRecord& record);
// Syncs the VM's name and its entry in vms/, so that they outlast a power cut.
void sync_registration(const store::Store& store, const VmRecord& record);
// Does what sync_registration does for several VMs, given by their IDs and names, and syncs their records and
// folders too. The syncs run in parallel, so the caller waits for the disk only once.
void sync_new_vms(const store::Store& store, const std::map<VmId, std::string>& names);

// Throws if the VM has been reset since a client connected, which was `age` ago. The new guest numbers its
// commands as the old one did, so that client must not attach to its command again.
void check_not_reset(const VmRecord& record, Milliseconds age);

// The error for a VM that cannot be used in the state that it is in.
Error not_running(const VmRecord& record);

// The VM's profile, or the default one if it has none.
Profile profile_of(const store::Store& store, const VmRecord& record);

// What a fork of this VM may inherit. Its profile is read from its folder.
VmSpec spec_of(const store::Store& store, const VmRecord& record);
VmSpec spec_of(const VmRecord& record, std::optional<Profile> profile);

void serialize(Codec& codec, VmId& id);
void serialize(Codec& codec, VmState& state);
void serialize(Codec& codec, Replaced& replaced);
void serialize(Codec& codec, VmRecord& record);

}  // namespace aenv::vm
