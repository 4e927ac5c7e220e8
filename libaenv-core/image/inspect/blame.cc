#include "image/inspect/blame.h"

#include <numeric>

#include "image/inspect/compare.h"
#include "image/inspect/subject.h"

namespace aenv::inspect {
namespace {

// Opens the filesystem as of the bottom `count` layers. Returns null if those layers hold no filesystem.
std::unique_ptr<FileSystem> open_lower_part(const layer::Stack& stack, size_t count) {
  layer::Stack part = lower_part(stack, count);
  if (!FileSystem::is_on(part)) return nullptr;
  return with_context(fmt::format("as of layer {}", count - 1),
                      [&] { return std::make_unique<FileSystem>(std::move(part)); });
}

// Whether a layer above layer `index` holds any of the file's data. Only whole pages count: if blocks are
// smaller than a page, a layer may hold a page only because another file's block in it changed.
bool has_page_above(const layer::Stack& stack, size_t index, const FileLayout& file) {
  bool found = false;
  for (const FileLayout::Run& run : file.data) {
    const uint64_t from = round_up(run.disk.offset_bytes, layer::kPageBytes);
    const uint64_t to = run.disk.end_bytes() / layer::kPageBytes * layer::kPageBytes;
    if (from >= to) continue;
    stack.index().for_each(layer::Sector::floor(from), layer::Sector::floor(to),
                           [&](const layer::Extent& extent) { found = found || extent.layer > index; });
  }
  return found;
}

bool is_untouched(FileSystem& earlier, FileSystem& latest, const File& file) {
  const auto before = try_find(earlier, file.path, Follow::kNoLinks);
  if (!before || before->inode.number != file.inode.number ||
      before->inode.generation != file.inode.generation)
    return false;
  if (compare_files(earlier, before->inode, latest, file.inode).any()) return false;
  if (file.is_directory()) return earlier.entries(before->inode) == latest.entries(file.inode);
  // The file is equal in both, but a higher layer may have rewritten it with the same bytes, and that counts
  // as a change.
  const FileLayout placement = latest.placement(file.inode);
  return placement.data == earlier.placement(before->inode).data &&
         !has_page_above(latest.stack(), earlier.stack().layers().size() - 1, placement);
}

}  // namespace

std::vector<size_t> last_writers(FileSystem& filesystem, const std::vector<File>& files, Progress& progress) {
  const layer::Stack& stack = filesystem.stack();
  std::vector<size_t> writers(files.size(), stack.layers().size() - 1);
  std::vector<size_t> undecided(files.size());
  std::iota(undecided.begin(), undecided.end(), 0);
  progress.begin("comparing layers", stack.layers().size() - 1, Progress::Unit::kItems);
  for (size_t count = stack.layers().size() - 1; count > 0 && !undecided.empty(); --count) {
    const auto earlier = open_lower_part(stack, count);
    if (!earlier) break;
    with_context(fmt::format("as of layer {}", count - 1), [&] {
      std::erase_if(undecided, [&](size_t i) { return !is_untouched(*earlier, filesystem, files[i]); });
    });
    for (const size_t i : undecided) writers[i] = count - 1;
    progress.advance(1);
  }
  return writers;
}

std::optional<size_t> remover_of(const layer::Stack& stack, std::string_view path) {
  for (size_t count = stack.layers().size() - 1; count > 0; --count) {
    const auto earlier = open_lower_part(stack, count);
    if (earlier && try_find(*earlier, path, Follow::kInnerLinks)) return count;
  }
  return std::nullopt;
}

}  // namespace aenv::inspect
