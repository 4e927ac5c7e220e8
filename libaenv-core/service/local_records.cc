// The part of LocalService that makes and finds images and snapshots.

#include "base/timeline.h"
#include "build/build.h"
#include "service/client_rules.h"
#include "service/local_service.h"
#include "vm/ops/disk_copy.h"

namespace aenv::service {

void LocalService::publish(const store::RecordId& id, const std::optional<std::string>& name) {
  metrics().stage("publish",
                  [&] { catalog().publish(id, name ? std::vector{*name} : std::vector<std::string>()); });
}

// In each function below that makes a record, the workspace protects the new record from garbage collection
// until the record has its name.

vm::Snapshot LocalService::snapshot(const vm::VmId& id, const std::optional<std::string>& name,
                                    const vm::SnapshotOptions& options, Progress& progress) {
  if (name) store::check_name(*name);
  admission().check_disk_room_for_snapshot();
  store::Workspace workspace(store());
  const vm::Snapshot made =
      metrics().stage("snapshot", [&] { return vm::create_snapshot(workspace, id, options, progress); });
  publish(made.id, name);
  if (name) step_done("syncing its name");
  return made;
}

store::RecordId LocalService::recover_disk(const vm::VmId& id, const std::string& mount_path,
                                           const std::optional<std::string>& name, Progress& progress) {
  if (name) store::check_name(*name);
  admission().check_disk_room_for_snapshot();
  store::Workspace workspace(store());
  const store::RecordId image = vm::recover_disk(workspace, id, mount_path, progress);
  publish(image, name);
  return image;
}

store::RecordId LocalService::squash(const store::RecordId& id, const std::optional<std::string>& name,
                                     Progress& progress) {
  if (name) store::check_name(*name);
  const store::Entry entry = catalog().load(id);
  uint64_t size_bytes = 0;
  for (const store::LayerRef& layer : entry.record.all_layers()) size_bytes += layer.size_bytes;
  admission().check_disk_room(size_bytes);
  store::Workspace workspace(store());
  const store::RecordId squashed = vm::squash_snapshot(workspace, entry, progress);
  publish(squashed, name);
  return squashed;
}

store::RecordId LocalService::fetch(store::Workspace& workspace, const PullRequest& request,
                                    Progress& progress) {
  if (parts_.engines.pull == nullptr) fail(ErrorCode::kFailed, "this program cannot pull images");
  if (is_for_clients()) check_source_for_client(request.source);
  if (const auto known = request.refresh ? std::nullopt : catalog().find(request.source)) return *known;
  admission().check_disk_room(1);
  return metrics().stage("pull", [&] { return parts_.engines.pull(*this, workspace, request, progress); });
}

store::RecordId LocalService::pull(const PullRequest& request, Progress& progress) {
  if (request.name) store::check_name(*request.name);
  store::Workspace workspace(store());
  const store::RecordId id = fetch(workspace, request, progress);
  publish(id, request.name);
  return id;
}

build::Result LocalService::build(const build::Spec& spec, const build::Options& options,
                                  build::Tree& context, build::Observer& observer, Progress& progress) {
  if (parts_.engines.build == nullptr) fail(ErrorCode::kFailed, "this program cannot build");
  return metrics().stage(
      "build", [&] { return parts_.engines.build(*this, spec, options, context, observer, progress); });
}

std::optional<store::Entry> LocalService::look_up(const std::string& word, Lookup lookup) {
  if (lookup == Lookup::kRef) return catalog().look_up(word);
  const auto id = lookup == Lookup::kName ? catalog().find_name(word) : Digest::from_hex(word);
  auto record = id ? catalog().record(*id) : std::nullopt;
  return record ? std::optional(store::Entry{*id, std::move(*record)}) : std::nullopt;
}

Records LocalService::list_records(bool with_images) {
  Records records;
  records.entries = catalog().entries(with_images, records.problems);
  return records;
}

}  // namespace aenv::service
