#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "image/ext4/inodes.h"

namespace aenv::image {

// The directory tree of an ext4 while one OCI layer is applied to it. It tracks which files come from this
// layer and which from lower layers, because whiteouts remove only the files of lower layers. Directories are
// edited in memory and written whole.
class FileTree {
 public:
  static constexpr InodeNumber kRoot = EXT2_ROOT_INO;
  using Components = std::span<const std::string_view>;

  explicit FileTree(Ext4Inodes& inodes);

  // These two follow symbolic links, which cannot lead out of the root. make_directories creates the
  // directories that are missing.
  std::optional<InodeNumber> find_directory(Components path);
  InodeNumber make_directories(Components path);
  // Whether find_directory would find a directory at `path`. A loop of symbolic links is no error here.
  bool leads_to_directory(Components path);

  std::optional<DirectoryEntry> find(InodeNumber directory, std::string_view name);
  // Each of these functions replaces whatever already has the name. The exception is put_directory on an
  // existing directory, which keeps its contents and only gets the new attributes.
  void put_directory(InodeNumber directory, std::string_view name, const FileAttributes& attributes);
  void put_hard_link(InodeNumber directory, std::string_view name, DirectoryEntry target);
  void put_new_inode(InodeNumber directory, std::string_view name, DirectoryEntry entry);
  void set_directory_attributes(InodeNumber directory, const FileAttributes& attributes);
  void remove(InodeNumber directory, std::string_view name);

  // These remove what lower layers left: white_out at one name, and make_opaque in a whole directory.
  void white_out(InodeNumber directory, std::string_view name);
  void make_opaque(InodeNumber directory);

  // Call this between the archive's entries. It writes the open directories to the disk if they take too much
  // memory.
  void limit_memory();
  void write_directories();

 private:
  enum Mark : uint8_t {
    kOurs = 1,       // this layer made the inode, or put something at or under the directory
    kDescribed = 2,  // this layer gave the directory's attributes
    kOpaque = 4,     // nothing under the directory comes from a lower layer
  };
  struct OpenDirectory {
    Directory content;
    bool changed = false;
  };

  enum class WalkMode {
    kFind,
    kCreate,  // makes the directories that are missing
    kProbe,   // as kFind, but a loop of symbolic links counts as a missing directory
  };

  std::optional<InodeNumber> walk(Components path, WalkMode mode);
  InodeNumber add_directory(InodeNumber parent, std::string_view name, const FileAttributes& attributes);
  void link(InodeNumber directory, std::string_view name, DirectoryEntry entry);
  // Removes the name if a lower layer made it. A directory that this layer uses too is kept, and its inode
  // number is returned.
  std::optional<InodeNumber> remove_if_lower(InodeNumber directory, std::string_view name);
  void mark_as_ours(InodeNumber directory);
  OpenDirectory& open(InodeNumber directory);
  uint8_t& marks(InodeNumber inode);

  Ext4Inodes& inodes_;
  std::unordered_map<InodeNumber, OpenDirectory> open_;
  size_t open_bytes_ = 0;  // an estimate
  size_t entries_since_writing_ = 0;
  InodeNumber last_changed_ = kRoot;
  std::vector<uint8_t> marks_;
  // The hard links that this layer made to inodes of lower layers, each as a directory and a name.
  std::set<std::pair<InodeNumber, std::string>> our_links_;
};

}  // namespace aenv::image
