#include "image/oci/apply_layer.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/text.h"
#include "image/ext4/file_tree.h"
#include "image/oci/tar_reader.h"

namespace aenv::image {
namespace {

constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueMarker = ".wh..wh..opq";
constexpr size_t kMaxShownPathBytes = 300;
constexpr int kMaxWarnings = 10;

std::string shown(std::string_view path) {
  return printable(path.substr(0, kMaxShownPathBytes)) + (path.size() > kMaxShownPathBytes ? "..." : "");
}

// Splits a path into its components, from the root down. A leading slash means the image's root.
std::vector<std::string_view> components_of(std::string_view path) {
  if (path.size() > PATH_MAX) fail(ErrorCode::kDamaged, "the path is longer than {} bytes", PATH_MAX);
  std::vector<std::string_view> names;
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") {
      if (names.empty()) fail(ErrorCode::kDamaged, "the path leaves the image");
      names.pop_back();
    } else if (!name.empty() && name != ".") {
      names.push_back(name);
    }
  }
  return names;
}

bool is_whiteout(std::string_view name) { return name.starts_with(kWhiteoutPrefix); }

class LayerApplier {
 public:
  LayerApplier(TarReader& archive, LayerDevice& device, Progress& progress)
      : archive_(archive), inodes_(device), tree_(inodes_), progress_(progress) {}

  void run() {
    while (auto entry = archive_.next_entry()) {
      try {
        apply(*entry);
      } catch (Error& error) {
        error.add_context(shown(entry->path));
        throw;
      }
      // Reading the rest of the entry's content checks that the archive has all of it.
      while (archive_.next_piece()) {
      }
      tree_.limit_memory();
    }
    tree_.write_directories();
    inodes_.finish();
  }

 private:
  void apply(TarEntry& entry) {
    const std::vector<std::string_view> path = components_of(entry.path);
    const bool directory = !entry.hard_link && S_ISDIR(entry.attributes.mode);
    if (path.empty()) {
      if (!directory) fail(ErrorCode::kDamaged, "the root of the image must be a directory");
      return tree_.set_directory_attributes(FileTree::kRoot, entry.attributes);
    }
    const std::string_view name = path.back();
    const auto folder = FileTree::Components(path).first(path.size() - 1);
    // AUFS kept its own metadata in directories that are named like whiteouts. Their contents are skipped.
    if (std::any_of(folder.begin(), folder.end(), is_whiteout)) return;
    if (is_whiteout(name)) return apply_whiteout(folder, name);

    const InodeNumber parent = tree_.make_directories(folder);
    if (entry.hard_link) return tree_.put_hard_link(parent, name, find_link_target(entry.link_target));
    if (directory) {
      warn_if_link_is_replaced(parent, path);
      return tree_.put_directory(parent, name, entry.attributes);
    }
    // The old file is removed first, so that a nearly full disk need not hold both it and the new one.
    tree_.remove(parent, name);
    tree_.put_new_inode(parent, name, create_inode(entry));
  }

  void apply_whiteout(FileTree::Components folder, std::string_view marker) {
    const std::string_view name = marker.substr(kWhiteoutPrefix.size());
    if (name.empty() || name == "." || name == "..") fail(ErrorCode::kDamaged, "the whiteout names no file");
    const auto parent = tree_.find_directory(folder);
    if (!parent) return;
    if (marker == kOpaqueMarker) return tree_.make_opaque(*parent);
    tree_.white_out(*parent, name);
  }

  DirectoryEntry find_link_target(std::string_view target) {
    return with_context("hard link to " + shown(target), [&] {
      const std::vector<std::string_view> path = components_of(target);
      if (path.empty()) fail(ErrorCode::kDamaged, "it is a directory");
      const auto parent = tree_.find_directory(FileTree::Components(path).first(path.size() - 1));
      const auto found = parent ? tree_.find(*parent, path.back()) : std::nullopt;
      if (!found) fail(ErrorCode::kDamaged, "there is no such file");
      if (found->type == EXT2_FT_DIR) fail(ErrorCode::kDamaged, "it is a directory");
      return *found;
    });
  }

  // OCI prescribes that a directory replaces a symbolic link, but replacing a link such as /lib or /bin is
  // usually a mistake in the layer.
  void warn_if_link_is_replaced(InodeNumber parent, const std::vector<std::string_view>& path) {
    const auto existing = tree_.find(parent, path.back());
    if (!existing || existing->type != EXT2_FT_SYMLINK || warnings_ == kMaxWarnings ||
        !tree_.leads_to_directory(path))
      return;
    ++warnings_;
    progress_.warn(fmt::format(
        "a layer replaces the link /{} -> {} with a directory, which hides what it led to",
        shown(join({path.begin(), path.end()}, "/")), shown(inodes_.read_symlink(existing->inode))));
  }

  DirectoryEntry create_inode(TarEntry& entry) {
    FileAttributes& attributes = entry.attributes;
    switch (attributes.mode & S_IFMT) {
      case S_IFREG:
        return {inodes_.create_file(attributes, entry.size_bytes, [&] { return archive_.next_piece(); }),
                EXT2_FT_REG_FILE};
      case S_IFLNK:
        attributes.mode = S_IFLNK | 0777;
        return {inodes_.create_symlink(attributes, entry.link_target), EXT2_FT_SYMLINK};
      case S_IFCHR:
        return {inodes_.create_special(attributes, entry.device_major, entry.device_minor), EXT2_FT_CHRDEV};
      case S_IFBLK:
        return {inodes_.create_special(attributes, entry.device_major, entry.device_minor), EXT2_FT_BLKDEV};
      case S_IFIFO:
        return {inodes_.create_special(attributes, 0, 0), EXT2_FT_FIFO};
      default:
        fail(ErrorCode::kDamaged, "the entry is of no known type");
    }
  }

  TarReader& archive_;
  Ext4Inodes inodes_;
  FileTree tree_;
  Progress& progress_;
  int warnings_ = 0;
};

}  // namespace

void apply_layer(TarReader& archive, LayerDevice& device, Progress& progress) {
  LayerApplier(archive, device, progress).run();
}

}  // namespace aenv::image
