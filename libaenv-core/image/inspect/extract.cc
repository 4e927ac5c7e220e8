#include "image/inspect/extract.h"

#include <sys/stat.h>

#include "base/random.h"
#include "guest/archive/planted_links.h"
#include "storage/layer/import.h"

namespace aenv::inspect {
namespace {

constexpr uint64_t kStepBytes = 256 * kKiB;
constexpr mode_t kPlainPermissions = 0777;

std::array<timespec, 2> times_of(const Inode& inode) {
  return {timespec{0, UTIME_OMIT}, timespec{inode.modified_seconds, inode.modified_nanoseconds}};
}

// Calls `take(offset, bytes)` for pieces of a range of the file.
template <typename Take>
void read_in_steps(FileSystem& filesystem, const FileLayout& file, layer::ByteRange range, Take take) {
  std::vector<std::byte> buffer;
  for (uint64_t at = range.offset_bytes; at < range.end_bytes(); at += buffer.size()) {
    buffer.resize(std::min(kStepBytes, range.end_bytes() - at));
    filesystem.read(file, at, buffer);
    take(at, buffer);
  }
}

// Copies files to the host. Every name is a single path component, and every file and directory is newly
// created, so no path on the host can pass through a symbolic link that came from the disk.
class TreeCopier {
 public:
  TreeCopier(FileSystem& filesystem, Progress& progress) : filesystem_(filesystem), progress_(progress) {}

  void add(const File& file, const Path& path) {
    if (const auto first = first_names_.find(file.inode.identity()); first != first_names_.end()) {
      if (::linkat(AT_FDCWD, first->second.c_str(), AT_FDCWD, path.c_str(), 0) != 0) fail_errno("linking it");
    } else if (file.is_directory()) {
      if (::mkdir(path.c_str(), 0700) != 0) fail_errno("creating it");
      directories_.emplace_back(path, file.inode);
    } else if (file.inode.type == FileType::kFile) {
      copy_file(filesystem_, file.inode, open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600).get(),
                "writing it");
      if (file.inode.links > 1) first_names_[file.inode.identity()] = path;
    } else if (file.inode.type == FileType::kSymlink) {
      const std::string target = filesystem_.link_target(file.inode);
      if (::symlink(target.c_str(), path.c_str()) != 0) fail_errno("creating it");
      const std::array times = guest::planted_link_times(times_of(file.inode)[1]);
      ::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    } else {
      progress_.warn(fmt::format("{}: left out, since it is a special file", file.path));
    }
    progress_.advance(1);
  }

  // Sets the directories' modes and times, children before parents, since a parent's mode may forbid entering
  // it.
  void finish_directories() {
    for (auto directory = directories_.rbegin(); directory != directories_.rend(); ++directory) {
      ::utimensat(AT_FDCWD, directory->first.c_str(), times_of(directory->second).data(), 0);
      ::chmod(directory->first.c_str(), directory->second.permissions & (kPlainPermissions | S_ISVTX));
    }
  }

 private:
  FileSystem& filesystem_;
  Progress& progress_;
  std::map<std::pair<MountNumber, InodeNumber>, Path> first_names_;
  std::vector<std::pair<Path, Inode>> directories_;
};

}  // namespace

void stream_file(FileSystem& filesystem, const Inode& file, int fd, const std::string& name) {
  read_in_steps(filesystem, filesystem.placement(file), {0, file.size_bytes},
                [&](uint64_t, ByteView bytes) { write_all(fd, bytes, name); });
}

void copy_file(FileSystem& filesystem, const Inode& file, int fd, const std::string& name) {
  const FileLayout placement = filesystem.placement(file);
  std::vector<layer::ByteRange> not_holes;
  if (placement.inline_data) not_holes.push_back({0, placement.inline_data->size()});
  for (const FileLayout::Run& run : placement.data)
    not_holes.push_back({run.file_offset_bytes, run.disk.length_bytes});
  for (const layer::ByteRange& range : layer::intersect(not_holes, {0, file.size_bytes})) {
    read_in_steps(filesystem, placement, range,
                  [&](uint64_t at, ByteView bytes) { layer::pwrite_sparse(fd, bytes, at, name); });
  }
  if (::ftruncate(fd, static_cast<off_t>(file.size_bytes)) != 0) fail_errno("{}", name);
  // Errors are ignored, because some filesystems store neither permissions nor times.
  ::fchmod(fd, file.permissions & kPlainPermissions);
  ::futimens(fd, times_of(file).data());
}

void copy_tree(FileSystem& filesystem, const File& top, const Path& destination, Progress& progress) {
  const Path folder = destination.has_filename() ? destination : destination.parent_path();
  if (path_exists(folder))
    fail(ErrorCode::kUsage, "{} already exists; a directory is copied to a new name", folder.native());
  const Path draft = folder.parent_path() / (".tmp-" + random_hex(16));
  const ScopeExit clean_up([&] { remove_tree(draft); });
  progress.begin("copying", 0, Progress::Unit::kItems);
  TreeCopier copier(filesystem, progress);
  const size_t prefix_length = child_path(top.path, "").size();
  with_context("copying to " + folder.native(), [&] {
    walk(filesystem, top, [&](const File& file) {
      copier.add(file, file.path == top.path ? draft : draft / file.path.substr(prefix_length));
    });
  });
  copier.finish_directories();
  rename_path(draft, folder);
}

}  // namespace aenv::inspect
