#include "vm/ops/copy_disk.h"

#include <algorithm>
#include <array>

#include "base/process.h"
#include "base/text.h"
#include "vm/ops/compaction.h"

namespace aenv::vm {
namespace {

// The `created_by` of each layer that the host makes begins with this.
constexpr std::string_view kCopyLayerMark = "--copy";

}  // namespace

bool may_mount_copy_at(const Path& guest_path, const Checkpoint& checkpoint) {
  const auto overlaps = [&](const Path& other) { return paths_overlap(guest_path, other); };
  return !guest::is_system_path(guest_path) &&
         std::ranges::none_of(std::array{"/dev", "/proc", "/run", "/sys"}, overlaps) &&
         std::none_of(checkpoint.disks.begin() + 1, checkpoint.disks.end(), [&](const DiskState& disk) {
           return !disk.mount_path.empty() && overlaps(disk.mount_path);
         });
}

bool paths_overlap(const Path& one, const Path& other) {
  const auto [rest_of_one, rest_of_other] = std::mismatch(one.begin(), one.end(), other.begin(), other.end());
  return rest_of_one == one.end() || rest_of_other == other.end();
}

std::optional<DiskState> make_copy_disk(const HostTree& folder, const Path& guest_path,
                                        const std::string& user, const std::vector<Path>& root_layers,
                                        const LayerPlace& place) {
  const CopyDiskRequest request{place.store().root(),
                                place.folder().parent_path(),
                                folder.top(),
                                folder.exclusions().patterns(),
                                root_layers,
                                guest_path,
                                user};
  const UniqueFd listing = make_memory_file("listing", as_bytes(folder.packed_listing()));
  const UniqueFd output = make_memory_file("reply");
  const UniqueFd errors = make_memory_file("messages");
  const UniqueFd asked = make_memory_file("request", as_bytes(to_json_text(request)));
  const int status = *Child({.program = companion("aenv-copy-disk"),
                             .fds = {listing.get(), output.get(), errors.get(), asked.get()},
                             .die_with_parent = true})
                          .wait();
  if (status != 0) {
    const std::string message = last_lines(read_file(fd_path(errors.get())), 1);
    fail(code_of_exit_status(status), "{}",
         message.empty() ? fmt::format("aenv-copy-disk ended with status {}", status) : message);
  }
  const auto reply =
      from_json_text<CopyDiskReply>(read_file(fd_path(output.get())), "the reply of aenv-copy-disk");
  if (reply.layers.empty()) return std::nullopt;
  DiskState disk{.mount_path = guest_path, .size_bytes = reply.size_bytes, .role = store::DiskRole::kCopy};
  for (const auto& [file, size_bytes] : reply.layers) {
    disk.layers.push_back(
        {.file = file,
         .size_bytes = size_bytes,
         .created_by = fmt::format("{}{}", kCopyLayerMark, disk.layers.empty() ? "" : ", changes"),
         .shared = true});
  }
  return disk;
}

void attach_new_copy(const agent::Connector& connector, size_t slot, const DiskState& disk,
                     Deadline deadline) {
  std::string messages;
  const agent::Run run{
      .argv = {"sync-tree", "attach", std::to_string(slot), std::to_string(disk.size_bytes), disk.mount_path},
      .builtin = true};
  const auto exit = agent::Session(connector, run, {.kept_errors = &messages}).finish(deadline).exit;
  const bool ended = exit && !exit->timed_out;
  if (ended && exit->status == 0) return;
  const bool refused = ended && code_of_exit_status(static_cast<int>(exit->status)) == ErrorCode::kRetry;
  fail(refused ? ErrorCode::kConflict : ErrorCode::kFailed, "attaching the copy at {}: {}", disk.mount_path,
       ended ? last_lines(messages, 1) : "the guest did not finish in time");
}

void merge_copy_layers(Checkpoint& checkpoint, const LayerPlace& place, Progress& progress) {
  for (DiskState& disk : checkpoint.disks) {
    Chain& layers = disk.layers;
    const auto end = std::ranges::find_if(
        layers, [](const SealedLayer& layer) { return !layer.created_by.starts_with(kCopyLayerMark); });
    const Chain copied(layers.begin(), end);
    if (copied.size() < 2) continue;
    layers.erase(layers.begin() + 1, end);
    layers.front() = merge_top(copied, copied.size(), place, progress).front();
    layers.front().created_by = kCopyLayerMark;
  }
}

void serialize(Codec& codec, CopyDiskRequest& request) {
  codec.allow_any_bytes();
  codec.required("state_directory", request.state_directory);
  codec.required("workspace_folder", request.workspace_folder);
  codec.required("top", request.top);
  codec.required("exclusions", request.exclusions);
  codec.required("root_layers", request.root_layers);
  codec.required("guest_path", request.guest_path);
  codec.required("user", request.user);
}

void serialize(Codec& codec, CopyDiskReply& reply) {
  codec.required("size_bytes", reply.size_bytes);
  codec.required("layers", reply.layers);
}

}  // namespace aenv::vm
