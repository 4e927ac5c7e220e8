#include "image/inspect/block_use.h"

#include <set>

#include "image/inspect/subject.h"
#include "storage/layer/import.h"

namespace aenv::inspect {
namespace {

using layer::ByteRange;

// Calls `visit(const File&, ByteRange)` for the blocks of every file, under its first name.
template <typename Visit>
void for_each_file_block(FileSystem& filesystem, const OnDamage& on_damage, Visit visit) {
  std::set<InodeNumber> linked;
  const auto visit_file = [&](const File& file) {
    if (file.inode.links > 1 && !linked.insert(file.inode.number).second) return;
    const FileLayout placement = filesystem.placement(file.inode);
    for (const FileLayout::Run& run : placement.data) visit(file, run.disk);
    for (const ByteRange& range : placement.overhead) visit(file, range);
  };
  walk(filesystem, visit_file, on_damage);
}

}  // namespace

std::vector<BlockUse> find_block_uses(FileSystem& filesystem, const std::vector<ByteRange>& ranges,
                                      const OnDamage& on_damage) {
  std::vector<BlockUse> uses;
  const auto use = [&](BlockUse::Role role, ByteRange disk, const std::string& name,
                       uint64_t file_offset_bytes = 0) {
    for (const ByteRange& part : layer::intersect(ranges, disk)) {
      uses.push_back({role, part, name, file_offset_bytes + (part.offset_bytes - disk.offset_bytes)});
    }
  };
  for (const Structure& structure : filesystem.structures())
    use(BlockUse::Role::kStructure, structure.disk, structure.name);
  std::string last_visited;
  walk(
      filesystem,
      [&](const File& file) {
        last_visited = file.path;
        use(BlockUse::Role::kInode, filesystem.location_of(file.inode.number), file.path);
        const FileLayout placement = filesystem.placement(file.inode);
        for (const FileLayout::Run& run : placement.data)
          use(BlockUse::Role::kData, run.disk, file.path, run.file_offset_bytes);
        for (const ByteRange& range : placement.overhead) use(BlockUse::Role::kOverhead, range, file.path);
      },
      [&](const std::string& path, InodeNumber number, const Error& error) {
        if (path != last_visited) use(BlockUse::Role::kInode, filesystem.location_of(number), path);
        on_damage(path, number, error);
      });
  std::ranges::stable_sort(uses, {}, [](const BlockUse& each) { return each.disk.offset_bytes; });
  return uses;
}

std::vector<LayerUsage> usage_by_layer(FileSystem& filesystem, Progress& progress) {
  const layer::Stack& stack = filesystem.stack();
  const OnDamage warn = [&](const std::string&, InodeNumber, const Error& error) {
    progress.warn(error.what());
  };
  progress.begin("reading layers", stack.layers().size(), Progress::Unit::kItems);
  std::vector<ByteRange> in_files;
  for_each_file_block(filesystem, warn, [&](const File&, ByteRange range) { in_files.push_back(range); });
  in_files = layer::coalesce(std::move(in_files));
  const auto shown = shown_data(stack);

  std::vector<LayerUsage> usages;
  layer::Stack part;
  for (const layer::Layer& layer : stack.layers()) {
    const std::vector<ByteRange>& showing = shown[usages.size()];
    const std::vector<ByteRange> data = layer::data_ranges(layer.extents());
    LayerUsage& usage = usages.emplace_back();
    usage.total = {.bytes = layer.data_bytes(),
                   .hidden_bytes = layer.data_bytes() - layer::total_length(showing)};
    part = part.with(layer);
    if (data.empty() || !FileSystem::is_on(part)) {
      progress.advance(1);
      continue;
    }
    FileSystem then(part);
    for_each_file_block(then, warn, [&](const File& file, ByteRange range) {
      const uint64_t bytes = layer::total_length(layer::intersect(data, range));
      if (bytes == 0) return;
      if (usage.files.empty() || usage.files.back().path != file.path) usage.files.push_back({file.path});
      uint64_t useful = 0;
      for (const ByteRange& visible : layer::intersect(showing, range)) {
        const uint64_t kept = layer::total_length(layer::intersect(in_files, visible));
        useful += kept;
        usage.total.hidden_bytes += visible.length_bytes - kept;
      }
      usage.files.back().bytes += bytes;
      usage.files.back().hidden_bytes += bytes - useful;
    });
    std::ranges::stable_sort(usage.files, std::greater(), &FileUsage::bytes);
    progress.advance(1);
  }
  return usages;
}

}  // namespace aenv::inspect
