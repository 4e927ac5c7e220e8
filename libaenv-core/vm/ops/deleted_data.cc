#include "vm/ops/deleted_data.h"

#include <algorithm>

#include "base/text.h"
#include "guest/protocol/session.h"
#include "image/inspect/free_space.h"
#include "storage/layer/writer.h"
#include "vm/ops/compaction.h"

namespace aenv::vm {
namespace {

using layer::ByteRange;

constexpr std::chrono::minutes kListTimeout{1};
constexpr std::chrono::minutes kSyncTimeout{10};
constexpr size_t kListEntryBytes = 2 * sizeof(uint64_t);
constexpr uint64_t kMaxListBytes = 2'000'000 * kListEntryBytes;
constexpr int kMaxAttempts = 3;

class ListLimit final : public Progress {
 public:
  void advance(uint64_t amount) override {
    if ((received_bytes_ += amount) > kMaxListBytes)
      fail(ErrorCode::kFailed, "the guest's list of free space is too long");
  }

 private:
  uint64_t received_bytes_ = 0;
};

std::vector<ByteRange> ask_free_ranges(size_t slot, UniqueFd connection) {
  const UniqueFd output = make_memory_file("free space");
  std::string errors;
  ListLimit limit;
  const auto exit = agent::Session(agent::once(std::move(connection)),
                                   agent::Run{.argv = {"free-ranges", std::to_string(slot)}, .builtin = true},
                                   {.output = output.get(), .kept_errors = &errors, .progress = &limit})
                        .finish(Deadline::after(kListTimeout))
                        .exit;
  if (!exit || exit->timed_out)
    throw Error(ErrorCode::kNoAnswer, "the guest did not list its free space in time");
  // The agent of a snapshot from release 9e763e8 has no such job.
  if (static_cast<int>(exit->status) == exit_status_of(ErrorCode::kUsage)) return {};
  if (exit->status != 0)
    fail(ErrorCode::kFailed, "listing the guest's free space: {}", last_lines(errors, 1));
  const std::string list = read_file(fd_path(output.get()), kMaxListBytes);
  std::vector<ByteRange> ranges;
  for (ByteView rest = as_bytes(list); rest.size() >= kListEntryBytes; rest = rest.subspan(kListEntryBytes)) {
    const ByteRange range{load_le<uint64_t>(rest.data()), load_le<uint64_t>(&rest[sizeof(uint64_t)])};
    // Ranges that overlapped could keep the daemon busy for hours.
    if (range.end_bytes() < range.offset_bytes ||
        (!ranges.empty() && range.offset_bytes < ranges.back().end_bytes()))
      fail(ErrorCode::kFailed, "the guest's list of free space is damaged");
    ranges.push_back(range);
  }
  return ranges;
}

// A block that is free at some moment holds nothing of value until it is next written. So the daemon begins
// to note writes before the guest is asked, and does not discard a block that was written since.
void trim_once(const block::Client& client, const std::string& export_id, size_t slot,
               const std::function<UniqueFd()>& connect) {
  client.begin_trim(export_id);
  const std::vector<ByteRange> unused = ask_free_ranges(slot, connect());
  if (unused.empty() || !client.needs_trim(export_id, unused)) return;
  // The deletions must be on the disk first, or a crash would bring the files back full of zeros.
  agent::run_quietly(agent::once(connect()), {.argv = {"sync"}, .builtin = true},
                     Deadline::after(kSyncTimeout));
  client.trim(export_id, unused);
}

std::vector<ByteRange> deleted_data_in(const layer::Stack& stack) {
  const std::vector<ByteRange> unused = inspect::free_space(stack);
  std::vector<ByteRange> deleted;
  for (const layer::Extent& extent : stack.extents()) {
    if (extent.zeroed) continue;
    for (const ByteRange& part : layer::intersect(unused, {extent.offset.bytes(), extent.length.bytes()}))
      deleted.push_back(part);
  }
  return deleted;
}

}  // namespace

void trim_running_disk(const block::Client& client, const std::string& export_id, size_t slot,
                       const std::function<UniqueFd()>& connect) {
  for (int attempt = 1;; ++attempt) {
    try {
      return trim_once(client, export_id, slot, connect);
    } catch (const Error& error) {
      if (!error.is_temporary() || attempt == kMaxAttempts) throw;
    }
  }
}

void trim_detached_disk(DiskState& disk, const LayerPlace& place, Progress& progress) try {
  const auto first_new =
      std::ranges::find_if(disk.layers, [](const SealedLayer& layer) { return !layer.digest; });
  const auto count = static_cast<size_t>(disk.layers.end() - first_new);
  if (count == 0) return;
  const layer::Stack stack = layer::Stack::open(place.paths_of(disk.layers));
  const std::vector<ByteRange> deleted = deleted_data_in(stack);
  if (deleted.empty()) return;

  Chain layers = disk.layers;
  const Path zeros = place.path_of(layers.emplace_back(place.new_layer(disk.layers.back().created_by)));
  const UniqueFd file = open_file(zeros, O_RDWR | O_CREAT | O_EXCL);
  const ScopeExit tidy([&] { ::unlink(zeros.c_str()); });
  layer::LayerWriter writer(file.get(), zeros, {.virtual_size_bytes = stack.size_bytes()});
  for (const ByteRange& range : deleted) writer.zero(range.offset_bytes, range.length_bytes);
  writer.seal();
  layers.back().size_bytes = writer.file_bytes();
  disk.layers = merge_top(std::move(layers), count + 1, place);
} catch (const Error& error) {
  progress.warn(fmt::format("the disk at {} still holds what its deleted files held: {}", disk.mount_path,
                            error.what()));
}

}  // namespace aenv::vm
