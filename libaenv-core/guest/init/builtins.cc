#include "guest/init/builtins.h"

#include <mntent.h>
#include <sys/stat.h>

#include <set>

#include "base/error.h"
#include "base/units.h"
#include "guest/init/build_jobs.h"
#include "guest/init/devices.h"
#include "guest/init/file_jobs.h"
#include "guest/init/free_space.h"
#include "guest/init/init_system.h"
#include "guest/init/link_jobs.h"
#include "guest/init/modules.h"
#include "guest/init/network.h"
#include "guest/init/sync_jobs.h"
#include "guest/init/tree_archive.h"

namespace aenv::guest {
namespace {

std::set<Path> mounted_disks() {
  std::set<Path> folders{"/"};
  FILE* table = ::setmntent("/proc/self/mounts", "r");
  if (table == nullptr) return folders;
  const ScopeExit close([&] { ::endmntent(table); });
  while (const mntent* entry = ::getmntent(table)) {
    if (std::string_view(entry->mnt_fsname).starts_with("/dev/vd")) folders.insert(entry->mnt_dir);
  }
  return folders;
}

void sync_filesystems() {
  ::sync();
  // Only syncfs reports data that could not be written.
  for (const Path& folder : mounted_disks()) {
    const UniqueFd top(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (top && ::syncfs(top.get()) != 0) fail_errno("syncing the disk at {}", folder.native());
  }
}

// A new volume takes the owner and mode of the folder that it is mounted over, as programs expect. If there
// is no such folder, it belongs to `user`. Even lost+found is removed, since some programs refuse a folder
// that is not empty.
void mount_new_volume(uint32_t slot, const Path& folder, const std::string& user) {
  struct stat like {};
  if (::stat(folder.c_str(), &like) != 0) {
    const Account account = find_account(user);
    like.st_uid = account.uid;
    like.st_gid = account.gid;
    like.st_mode = 0755;
  }
  mount_disk(slot, folder, false);
  ::rmdir((folder / "lost+found").c_str());
  if (::chown(folder.c_str(), like.st_uid, like.st_gid) != 0 ||
      ::chmod(folder.c_str(), like.st_mode & ALLPERMS) != 0) {
    fail_errno("{}", folder.native());
  }
}

void dispatch(const std::vector<std::string>& words) {
  const auto is = [&](std::string_view name, size_t operands) {
    return words.size() == operands + 1 && words[0] == name;
  };
  if (is("sync", 0)) {
    sync_filesystems();
  } else if (is("pack", 1)) {
    pack_tree(words[1], STDOUT_FILENO);
  } else if (is("unpack", 2) || is("unpack", 3)) {
    unpack_tree(STDIN_FILENO, words[1], words[2],
                words.size() > 3 ? std::optional(find_account(words[3])) : std::nullopt);
  } else if (is("mount", 4) || is("mount-new", 4)) {
    const auto slot = static_cast<uint32_t>(parse_count(words[1], 1, 25));
    await_disk_size(slot, parse_size(words[2]));
    words[0] == "mount" ? mount_disk(slot, words[3], words[4] == "ro")
                        : mount_new_volume(slot, words[3], words[4]);
  } else if (is("modules", 2)) {
    use_module_disk(static_cast<uint32_t>(parse_count(words[1], 1, 25)), parse_size(words[2]));
  } else if (is("free-ranges", 1)) {
    list_free_ranges(static_cast<uint32_t>(parse_count(words[1], 0, 25)), STDOUT_FILENO);
  } else if (is("connect", 1)) {
    connect_streams_to(static_cast<uint16_t>(parse_count(words[1], 1, UINT16_MAX)));
  } else if (words.at(0) == "link") {
    run_link_job(words);
  } else if (is("grow", 1)) {
    await_disk_size(0, parse_size(words[1]));
    grow_filesystem("/", parse_size(words[1]));
  } else {
    fail(ErrorCode::kUsage, "this guest's agent has no job '{}'; start it again with --cold", words.at(0));
  }
}

}  // namespace

int reporting_errors(int errors, const std::function<int()>& work) {
  try {
    return work();
  } catch (const std::exception& exception) {
    ::dprintf(errors, "%s\n", exception.what());
    return exit_status_of(as_error(exception).code());
  }
}

int run_builtin(const std::vector<std::string>& words) {
  return reporting_errors(STDERR_FILENO, [&] {
    if (words.at(0) == "build") return run_build_job(words);
    if (words.at(0) == "files") return run_file_job(words);
    if (words.at(0) == "sync-tree") return run_sync_job(words);
    if (words.at(0) == kStartInitJob) return start_init({words.begin() + 1, words.end()});
    dispatch(words);
    return 0;
  });
}

}  // namespace aenv::guest
