#include "vm/model/claim.h"

#include "base/file_identity.h"
#include "base/text.h"
#include "vm/model/messages.h"

namespace aenv::vm {
namespace {

// The one line of a lock file.
struct Claim {
  std::string inode;
  std::string device;  // tells a filesystem's snapshot from its origin, but only until a reboot
  std::string boot_id;
  VmId network_id;

  static Claim here(const VmFolder& folder, VmId network_id) {
    static const std::string boot_id = ProcessId::self().boot_id;
    const FileIdentity lock = FileIdentity::of(folder.lock_file()).value_or(FileIdentity());
    return {lock.inode_stamp(), std::to_string(lock.device), boot_id, std::move(network_id)};
  }

  // Returns nothing if release 9e763e8 started the VM, since that release wrote no claim, or if a power cut
  // emptied the file.
  static std::optional<Claim> read(const VmFolder& folder) {
    const std::string text = read_file_if_exists(folder.lock_file()).value_or("");
    const auto words = split(split(text, '\n').front(), ' ');
    const auto network_id = words.size() >= 4 ? VmId::parse(words[3]) : std::nullopt;
    if (!network_id) return std::nullopt;
    return Claim{std::string(words[0]), std::string(words[1]), std::string(words[2]), *network_id};
  }

  void write(const VmFolder& folder) const {
    write_all(open_file(folder.lock_file(), O_WRONLY | O_TRUNC).get(),
              as_bytes(fmt::format("{} {} {} {}\n", inode, device, boot_id, network_id.text())),
              folder.lock_file().native());
  }

  bool operator==(const Claim&) const = default;
};

// A supervisor keeps its lock open, and /proc shows the folder in which it opened it.
bool runs_in_another_folder(const ProcessId& supervisor, const VmFolder& folder) {
  const Path process = fmt::format("/proc/{}", supervisor.pid);
  std::error_code error;
  const Path lock = std::filesystem::read_symlink(process / "fd" / std::to_string(kVmLockFd), error);
  if (error == std::errc::no_such_file_or_directory || !supervisor.alive()) return false;
  // /proc hides the descriptors of a process of another group. Such a supervisor is this directory's only if
  // the lock here is held.
  if (error) return FileLock::try_acquire_existing(folder.lock_file(), LockMode::kShared).has_value();
  return !std::filesystem::equivalent(process / "root" / lock.parent_path().relative_path(), folder.path(),
                                      error);
}

}  // namespace

bool ran_elsewhere(const VmFolder& folder, const VmRecord& record) {
  const auto claim = Claim::read(folder);
  if (!claim) return record.supervisor && runs_in_another_folder(*record.supervisor, folder);
  const Claim here = Claim::here(folder, {});
  return claim->inode != here.inode || (claim->boot_id == here.boot_id && claim->device != here.device);
}

void claim_new_vm(const VmFolder& folder, const VmId& id) { Claim::here(folder, id).write(folder); }

void claim_paused_vm(const VmFolder& folder, VmRecord& record) {
  const bool is_copy = ran_elsewhere(folder, record);
  if (is_copy) {
    // The copy may have been made while the original was pausing or resuming.
    remove_tree(folder.live());
    record.vmm.reset();
    if (std::exchange(record.supervisor, std::nullopt)) folder.write(record, Durability::kPowerCut);
  }
  // On overlayfs a file of the lower layer becomes another inode when it is first opened for writing.
  open_file(folder.lock_file(), O_WRONLY);
  const Claim claim = Claim::here(folder, is_copy ? VmId::random() : network_id_of(folder, record));
  if (Claim::read(folder) != claim) claim.write(folder);
}

VmId network_id_of(const VmFolder& folder, const VmRecord& record) {
  const auto claim = Claim::read(folder);
  return claim ? claim->network_id : record.id;
}

}  // namespace aenv::vm
