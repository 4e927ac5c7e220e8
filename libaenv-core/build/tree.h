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
  std::string path;  // from the root, with no link on the way and no slash at either end
  mode_t mode = 0;   // with the type
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size_bytes = 0;  // of a regular file
  timespec modified{};
  timespec changed{};  // on the host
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
  // The names in a folder, sorted. `child` may still hide some of them.
  virtual std::vector<std::string> names(const TreeEntry& folder) = 0;
  virtual std::optional<TreeEntry> child(const TreeEntry& folder, const std::string& name) = 0;
  // Opens a file's content. If the file has changed, the stream may be shorter or longer than its entry says.
  virtual image::StreamPtr open(const TreeEntry& file) = 0;
  virtual std::map<std::string, std::string> attributes(const TreeEntry& /*node*/) { return {}; }
  // For the error about a path that is not there: "is not in the context".
  [[nodiscard]] virtual std::string explain_absence(const std::string& path) const = 0;
};

// A folder on the host. Its files belong to root. It leaves out sockets, ignored files and `state_folder`.
std::unique_ptr<Tree> open_context(const Path& folder, IgnoreRules ignored, const Path& state_folder);
// The ext4 on these layer files. `label` names it.
std::unique_ptr<Tree> open_disk(const std::vector<Path>& layers, std::string label);

// Follows every link, and none leads out of the tree.
std::optional<TreeEntry> resolve(Tree& tree, std::string_view path);

std::string join_path(std::string_view folder, std::string_view name);

}  // namespace aenv::build
