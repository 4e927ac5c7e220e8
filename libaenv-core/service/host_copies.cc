#include "service/host_copies.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/timeline.h"
#include "vm/ops/copy_disk.h"

namespace aenv::service {
namespace {

constexpr size_t kMaxDeliveriesAtOnce = 16;

}  // namespace

HostCopies::HostCopies(std::vector<CopyRequest> requests, std::string user) : user_(std::move(user)) {
  for (CopyRequest& request : requests) {
    const Path path =
        request.guest_path.has_filename() ? request.guest_path : request.guest_path.parent_path();
    const bool is_apart = std::ranges::none_of(
        copies_, [&](const Copy& earlier) { return vm::paths_overlap(earlier.mount_path, path); });
    copies_.push_back({std::move(request), path, is_apart});
  }
}

void HostCopies::list_trees() {
  for (Copy& copy : copies_) {
    if (copy.tree) continue;
    copy.tree = with_context("--copy", [&] {
      return std::make_unique<vm::HostTree>(copy.request.host_path, copy.request.exclusions);
    });
    step_done("listing what is to be copied");
  }
}

std::optional<vm::DiskState> HostCopies::disk_for(Copy& copy, const vm::Checkpoint& checkpoint,
                                                  const vm::LayerPlace& place) {
  const std::string& user = user_.empty() ? checkpoint.defaults.user : user_;
  const std::vector<Path> root_layers = place.paths_of(checkpoint.disks.front().layers);
  std::string key = user;
  for (const Path& layer : root_layers) key += "/" + layer.filename().native();
  if (!workspace_) workspace_.emplace(place.store());
  const vm::LayerPlace ours(place.store(), workspace_->folder());
  if (!copy.disks.contains(key)) {
    auto made = with_context(
        "--copy", [&] { return vm::make_copy_disk(*copy.tree, copy.mount_path, user, root_layers, ours); });
    copy.disks.emplace(key, std::move(made));
    step_done("making the disk of the copy");
  }
  const std::optional<vm::DiskState>& disk = copy.disks.at(key);
  if (disk) place.link_from(ours, {.disks = {*disk}});
  return disk;
}

std::vector<vm::DiskState> HostCopies::add_disks(store::Workspace& workspace,
                                                 const vm::Checkpoint& checkpoint, size_t free_slots,
                                                 Progress& progress) {
  const std::scoped_lock lock(mutex_);
  progress.begin("copying", 0, Progress::Unit::kItems);
  list_trees();
  std::vector<vm::DiskState> disks;
  if (!checkpoint.needs_boot() && checkpoint.machine.agent_protocol < agent::kFirstVersionWithSync)
    return disks;
  for (Copy& copy : copies_) {
    if (disks.size() == free_slots) break;
    if (!copy.is_apart || !copy.tree->is_folder() || !vm::may_mount_copy_at(copy.mount_path, checkpoint))
      continue;
    if (auto disk = disk_for(copy, checkpoint, {workspace.store(), workspace.folder()}))
      disks.push_back(std::move(*disk));
  }
  return disks;
}

void HostCopies::deliver(VmService& service, const std::vector<vm::VmId>& ids,
                         const std::vector<std::string>& attached, Progress& progress) {
  std::vector<const Copy*> unsent;
  {
    const std::scoped_lock lock(mutex_);
    list_trees();
    for (const Copy& copy : copies_) {
      if (!copy.is_apart || std::ranges::count(attached, copy.mount_path.native()) == 0)
        unsent.push_back(&copy);
    }
  }
  if (unsent.empty()) return;
  vm::Amendment note;
  for (const Copy* copy : unsent) note.sent_copies.push_back(copy->mount_path);
  progress.begin("copying", 0, Progress::Unit::kBytes);
  for_each_in_parallel(ids.size(), kMaxDeliveriesAtOnce, [&](size_t index, const std::stop_token&) {
    const vm::Guest receiver = service.reach(ids[index]);
    for (const Copy* copy : unsent) {
      // The files of one checkout often have the same time, and a later copy has to win.
      const auto trusted = copy->is_apart ? guest::TrustedTimes::kWithFraction : guest::TrustedTimes::kNone;
      with_context("--copy", [&] {
        copy->tree->send({receiver, copy->request.guest_path}, user_, trusted, progress);
      });
    }
    service.amend(ids[index], note);
  });
  step_done("sending the copies");
}

}  // namespace aenv::service
