#include "guest/init/build_paths.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

namespace aenv::guest {

Path follow_links(const Path& path) {
  constexpr int kMaxLinks = 40;
  std::vector<std::string> pending;
  const auto push = [&](const Path& more) {
    const std::vector<std::string_view> names = split(more.native(), '/');
    pending.insert(pending.end(), names.rbegin(), names.rend());
  };
  push(path);
  Path reached = "/";
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == "..") reached = reached.parent_path();
    if (name.empty() || name == "." || name == "..") continue;
    std::error_code no_link;
    const Path target = std::filesystem::read_symlink(reached / name, no_link);
    if (no_link) {
      reached /= name;
      continue;
    }
    if (++links > kMaxLinks) throw system_error(ELOOP, path.native());
    if (target.is_absolute()) reached = "/";
    push(target);
  }
  return reached;
}

std::vector<Path> make_folders(const Path& folder, mode_t permissions, const std::optional<Owner>& owner) {
  std::vector<Path> made;
  Path path = "/";
  for (const Path& name : folder.relative_path()) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path /= name, ignored)) continue;
    if (::mkdir(path.c_str(), permissions & ACCESSPERMS) != 0)
      throw system_error(errno == EEXIST ? ENOTDIR : errno, path.native());
    if (owner && ::chown(path.c_str(), owner->uid, owner->gid) != 0) fail_errno("{}", path.native());
    made.push_back(path);
  }
  return made;
}

}  // namespace aenv::guest
