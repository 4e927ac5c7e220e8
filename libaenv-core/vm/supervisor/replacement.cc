#include "vm/supervisor/replacement.h"

#include <cstdio>

#include "base/wall_time.h"
#include "vm/model/claim.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/hooks.h"
#include "vm/ops/network_control.h"
#include "vm/ops/removal.h"

namespace aenv::vm {
namespace {

constexpr const char* kForwardLink = "forward";

void exchange_paths(const Path& first, const Path& second) {
  if (::renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) != 0)
    fail_errno("exchanging {} with {}", first.native(), second.native());
}

// Makes the link that is to take the stand-in's place, and fails if the filesystem cannot exchange two names.
void prepare_forward_link(const VmFolder& folder, const VmId& target) {
  const Path link = folder.path() / kForwardLink;
  const Path trial = folder.live() / kForwardLink;
  for (const Path& path : {link, trial}) {
    if (::symlink(target.text().c_str(), path.c_str()) != 0) fail_errno("making {}", path.native());
  }
  exchange_paths(link, trial);
  remove_tree(trial);
}

// The stand-in was planned from the old VM's record, which must still hold.
void check_unchanged(const VmFolder& target, const VmRecord& old, const VmRecord& stand_in) {
  if (path_exists(target.fence()))
    fail(ErrorCode::kRetry, "it is stored in its cluster's repository; reset it through the API");
  if (old.reset_at != stand_in.replaces.value().reset_at || old.network.policy != stand_in.network.policy ||
      old.network.limit != stand_in.network.limit) {
    fail(ErrorCode::kRetry, "another command has changed it meanwhile");
  }
}

}  // namespace

void take_place(VmFolder& folder, VmRecord& record, Progress& log) {
  if (!record.replaces) fail(ErrorCode::kUsage, "VM {} stands in for no other", record.label());
  const store::Store store = folder.store();
  const VmFolder target(store, record.replaces->id);
  const FileLock resetting = FileLock::acquire(target.reset_lock_file(), LockMode::kExclusive);
  VmRecord old = load_vm(store, record.replaces->id);
  check_unchanged(target, old, record);
  // The command holds this lock too, from before it read the volumes, but may be killed.
  std::optional<FileLock> keeps_from_running;
  if (old.writes_volumes()) {
    keeps_from_running = FileLock::try_acquire_existing(target.lock_file(), LockMode::kShared);
    if (!keeps_from_running) fail(ErrorCode::kRetry, "another command has woken it meanwhile");
  }
  prepare_forward_link(folder, old.id);
  if (path_exists(target.profile_file())) link_or_copy(target.profile_file(), folder.profile_file());
  record.lifetime = old.lifetime;
  if (old.writes_volumes()) {
    if (path_exists(folder.layers().folder())) folder.layers().sync(record.checkpoint);
    folder.write(record, Durability::kPowerCut);
  }

  const auto ended = end_vm(store, old.id, keeps_from_running ? LockMode::kShared : LockMode::kExclusive);
  if (!ended) fail(ErrorCode::kNotFound, "VM {} has been removed", old.label());
  run_stop_hooks(store, old, "reset", log);
  const VmId network_id = network_id_of(target, old);
  record.replaces->reset_at = std::chrono::floor<Milliseconds>(wall_time().time_since_epoch());
  remove_owner_lock(store, record.id);
  share_owner_lock(target, folder);
  exchange_paths(folder.path(), target.path());
  const Path first_path = std::exchange(folder, target).path();
  const Path trash = store.tmp() / record.id.text();
  record = after_replacing(std::move(record));

  // The reset has happened, so the rest only warns if it fails.
  try {
    exchange_paths(first_path, folder.path() / kForwardLink);
    folder.write(record, Durability::kCrash);
    // The old guest's layers must not be gone if a power cut undoes the exchange.
    if (old.writes_volumes() || old.state == VmState::kPaused) sync_path(store.vms());
    rename_path(folder.path() / kForwardLink, trash);
    remove_tree(trash);
    if (network_id != old.id) ::unlink(VmFolder(store, network_id).path().c_str());
    remove_services(store, old, log);
    old.id = network_id;
    clear_networks({old}, log);
  } catch (const Error& error) {
    log.warn(fmt::format("clearing away the old guest: {}", error.what()));
  }
}

}  // namespace aenv::vm
