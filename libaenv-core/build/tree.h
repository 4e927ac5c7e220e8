#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>
#include <optional>

#include "base/file.h"
#include "build/ignore.h"
#include "image/oci/stream.h"

// Where COPY takes files from: the context on the host, or the disk of another stage.
namespace aenv::build {

struct TreeEntry {
  std::string path;  // relative to the root, with no symlink among its folders and no slash at either end
  mode_t mode = 0;   // including the file type bits
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size_bytes = 0;  // of a regular file
  timespec modified{};
  timespec changed{};  // the ctime; set only for files on the host
  dev_t special_device = 0;
  std::pair<uint64_t, uint64_t> inode;  // its filesystem, and its number there
  uint64_t links = 1;
  std::string link_target;

  [[nodiscard]] bool is_folder() const { return S_ISDIR(mode); }
};

class Tree {
 public:
  virtual ~Tree() = default;

  virtual TreeEntry root() = 0;
  // Returns the sorted names in a folder. `child` may return nullopt for some of them, such as ignored files.
  virtual std::vector<std::string> names(const TreeEntry& folder) = 0;
  virtual std::optional<TreeEntry> child(const TreeEntry& folder, const std::string& name) = 0;
  // Opens a file's content. If the file has changed, the stream may be shorter or longer than its entry says.
  virtual image::StreamPtr open(const TreeEntry& file) = 0;
  virtual std::map<std::string, std::string> attributes(const TreeEntry& /*node*/) { return {}; }
  // Returns the end of the error message for a missing path, such as "is not in the context".
  [[nodiscard]] virtual std::string explain_absence(const std::string& path) const = 0;
};

// Opens a folder on the host as a Tree. All its files appear to belong to root. Sockets, ignored files and
// `state_folder` are left out.
std::unique_ptr<Tree> open_context(const Path& folder, IgnoreRules ignored, const Path& state_folder);
// Opens the ext4 filesystem on these layer files as a Tree. `label` names it in error messages.
std::unique_ptr<Tree> open_disk(const std::vector<Path>& layers, std::string label);

// Looks up a path, following every symlink. Symlinks are resolved as in a chroot, so they cannot lead out of
// the tree.
std::optional<TreeEntry> resolve(Tree& tree, std::string_view path);

std::string join_path(std::string_view folder, std::string_view name);

}  // namespace aenv::build
