#include "image/inspect/compare.h"

#include <set>

namespace aenv::inspect {
namespace {

using layer::ByteRange;

// A part of a file, with the layer that holds it and its position in that layer's file.
struct ContentSource {
  uint64_t file_offset_bytes;
  std::string_view layer;
  ByteRange in_layer;

  bool operator==(const ContentSource&) const = default;
};

// Returns nothing if the file's bytes do not all come straight from layers: they are inline, or the journal
// has newer ones.
std::optional<std::vector<ContentSource>> sources_of(const FileSystem& filesystem, const FileLayout& file) {
  if (file.inline_data) return std::nullopt;
  const layer::Stack& stack = filesystem.stack();
  std::vector<ContentSource> sources;
  for (const FileLayout::Run& run : file.data) {
    if (filesystem.is_replayed(run.disk)) return std::nullopt;
    layer::for_each_run(
        stack.index(), run.disk.offset_bytes, run.disk.length_bytes, [&](const layer::ByteRun& part) {
          if (!part.has_data()) return;
          sources.push_back({run.file_offset_bytes + (part.offset_bytes - run.disk.offset_bytes),
                             stack.layers()[part.extent->layer].name(),
                             {part.file_offset_bytes(), part.length_bytes}});
        });
  }
  return sources;
}

bool same_bytes(FileSystem& old_filesystem, const Inode& old_file, FileSystem& new_filesystem,
                const Inode& new_file) {
  if (old_file.size_bytes != new_file.size_bytes) return false;
  const FileLayout old_place = old_filesystem.placement(old_file);
  const FileLayout new_place = new_filesystem.placement(new_file);
  const auto sources = sources_of(old_filesystem.disk(old_file.mount), old_place);
  if (sources && sources == sources_of(new_filesystem.disk(new_file.mount), new_place)) return true;

  std::vector<ByteRange> not_holes;
  for (const FileLayout* place : {&old_place, &new_place}) {
    if (place->inline_data) not_holes.push_back({0, place->inline_data->size()});
    for (const FileLayout::Run& run : place->data)
      not_holes.push_back({run.file_offset_bytes, run.disk.length_bytes});
  }
  std::string old_bytes;
  std::string new_bytes;
  for (const ByteRange& range : layer::intersect(layer::coalesce(not_holes), {0, old_file.size_bytes})) {
    for (uint64_t at = range.offset_bytes; at < range.end_bytes(); at += old_bytes.size()) {
      old_bytes.resize(std::min(256 * kKiB, range.end_bytes() - at));
      new_bytes.resize(old_bytes.size());
      old_filesystem.read(old_place, at, as_mutable_bytes(old_bytes));
      new_filesystem.read(new_place, at, as_mutable_bytes(new_bytes));
      if (old_bytes != new_bytes) return false;
    }
  }
  return true;
}

class TreeComparer {
 public:
  TreeComparer(FileSystem& old_filesystem, FileSystem& new_filesystem, bool compare_times,
               const std::function<void(const Change&)>& report)
      : old_(old_filesystem), new_(new_filesystem), compare_times_(compare_times), report_(report) {}

  struct Pair {
    std::optional<File> before;
    std::optional<File> after;
  };

  void run(Pair top) {
    pending_.push_back(std::move(top));
    while (!pending_.empty()) {
      const Pair pair = std::move(pending_.back());
      pending_.pop_back();
      const bool descend = pair.before && pair.after && compare(*pair.before, *pair.after);
      if (descend) {
        with_context(pair.after->path, [&] { queue_entries(*pair.before, *pair.after); });
        continue;
      }
      // If only one side has a directory here, all its contents are reported as deleted or added.
      if (pair.before) report_tree(old_, *pair.before, Change::Kind::kDeleted, !pair.after);
      if (pair.after) report_tree(new_, *pair.after, Change::Kind::kAdded, !pair.before);
    }
  }

 private:
  // Reports how two files differ, and returns true if both are directories.
  bool compare(const File& before, const File& after) {
    Differences differences =
        with_context(after.path, [&] { return compare_files(old_, before.inode, new_, after.inode); });
    differences.time = differences.time && compare_times_;
    if (differences.any()) report_({Change::Kind::kModified, after, differences});
    return before.is_directory() && after.is_directory();
  }

  void report_tree(FileSystem& filesystem, const File& top, Change::Kind kind, bool with_top) {
    if (with_top) report_({kind, top});
    if (!top.is_directory()) return;
    walk(filesystem, top, [&](const File& file) {
      if (file.path != top.path) report_({kind, file});
    });
  }

  void queue_entries(const File& before, const File& after) {
    if (!entered_.insert(after.inode.identity()).second) {
      fail(ErrorCode::kDamaged, "the directory has a second name, which may make a loop");
    }
    std::map<std::string_view, Pair, std::greater<>> pairs;
    for (const DirectoryEntry& entry : old_.entries(before.inode))
      pairs[entry.name].before = open_entry(old_, before, entry);
    for (const DirectoryEntry& entry : new_.entries(after.inode))
      pairs[entry.name].after = open_entry(new_, after, entry);
    for (auto& named : pairs) pending_.push_back(std::move(named.second));
  }

  FileSystem& old_;
  FileSystem& new_;
  bool compare_times_;
  const std::function<void(const Change&)>& report_;
  std::vector<Pair> pending_;  // the next is at the back
  std::set<std::pair<MountNumber, InodeNumber>> entered_;
};

}  // namespace

Differences compare_files(FileSystem& old_filesystem, const Inode& old_file, FileSystem& new_filesystem,
                          const Inode& new_file) {
  if (old_file.type != new_file.type) return {.type = true};
  const bool has_bytes = old_file.type == FileType::kFile || old_file.type == FileType::kSymlink;
  return {.content = has_bytes ? !same_bytes(old_filesystem, old_file, new_filesystem, new_file)
                               : old_file.device_major != new_file.device_major ||
                                     old_file.device_minor != new_file.device_minor,
          .mode = old_file.permissions != new_file.permissions,
          .owner = old_file.uid != new_file.uid || old_file.gid != new_file.gid,
          .attributes = old_filesystem.attributes(old_file) != new_filesystem.attributes(new_file),
          .time = old_file.modified_seconds != new_file.modified_seconds ||
                  old_file.modified_nanoseconds != new_file.modified_nanoseconds};
}

void compare_trees(FileSystem& old_filesystem, FileSystem& new_filesystem, std::string_view path,
                   bool compare_times, const std::function<void(const Change&)>& report) {
  TreeComparer::Pair top{try_find(old_filesystem, path, Follow::kInnerLinks),
                         try_find(new_filesystem, path, Follow::kInnerLinks)};
  if (!top.before && !top.after) fail(ErrorCode::kNotFound, "{}: no such file on either disk", path);
  TreeComparer(old_filesystem, new_filesystem, compare_times, report).run(std::move(top));
}

}  // namespace aenv::inspect
