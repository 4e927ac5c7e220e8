#include "base/cgroup.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/format.h"
#include "base/text.h"

namespace aenv {

std::vector<UniqueFd> open_background_cgroups() {
  const Path root = "/sys/fs/cgroup";
  const uid_t uid = ::getuid();
  std::vector<UniqueFd> lists;
  const std::string membership = read_file_if_exists("/proc/self/cgroup").value_or("");
  for (const std::string_view line : split(membership, '\n')) {
    const auto fields = split(line, ':');  // hierarchy, controllers, group
    // Moving a process to another cgroup takes milliseconds, so it is skipped where it gains nothing.
    if (fields.size() < 3 || fields[2] == "/" || fields[2].ends_with("/aenv")) continue;
    Path hierarchy;
    if (fields[1].empty()) {
      hierarchy = path_exists(root / "cgroup.procs") ? root : root / "unified";
    } else if (fields[1] == "name=systemd") {
      hierarchy = root / "systemd";
    } else {
      continue;
    }
    if (uid != 0) hierarchy /= fmt::format("user.slice/user-{0}.slice/user@{0}.service", uid);
    if (!path_exists(hierarchy / "cgroup.procs")) continue;
    ::mkdir((hierarchy / "aenv").c_str(), 0755);
    UniqueFd list(::open((hierarchy / "aenv/cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC));
    if (list) lists.push_back(std::move(list));
  }
  return lists;
}

}  // namespace aenv
