#include "guest/init/module_folder.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "guest/init/build_paths.h"
#include "guest/init/modules.h"
#include "guest/init/mounts.h"

namespace aenv::guest {
namespace {

// The overlay's work folder must be on the disk, and outside the folder that is overlaid.
Path work_folder_of(const Path& folder) { return folder.parent_path() / ".aenv-work"; }

constexpr std::chrono::seconds kLongestModuleWait{5};

bool is_other_filesystem(const Path& folder) {
  struct stat inner {};
  struct stat outer {};
  return ::stat(folder.c_str(), &inner) == 0 && ::stat(folder.parent_path().c_str(), &outer) == 0 &&
         inner.st_dev != outer.st_dev;
}

}  // namespace

bool names_a_module_tool(const std::vector<std::string>& command) {
  return std::ranges::any_of(command, [](const std::string& word) {
    return word.find("modprobe") != std::string::npos || word.find("modinfo") != std::string::npos;
  });
}

bool show_modules_for(const std::vector<std::string>& command) {
  if (::access("/bin/kmod", F_OK) != 0 && ::access("/usr/bin/kmod", F_OK) != 0 &&
      !names_a_module_tool(command))
    return false;
  Pipe running = make_pipe();
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(running.write_end.get(), STDIN_FILENO);
    ::closefrom(STDERR_FILENO + 1);
    ModuleFolder().show();
    ::_exit(0);
  }
  running.write_end.reset();
  wait_readable(running.read_end.get(), Deadline::after(kLongestModuleWait));
  return child > 0;
}

void ModuleFolder::show() try {
  utsname system{};
  if (!has_module_disk() || ::uname(&system) != 0) return;
  const Path folder = follow_links(Path("/lib/modules") / system.release);
  if (is_other_filesystem(folder)) return;
  const Path modules = mount_module_disk();
  const Path work = work_folder_of(folder);
  made_.make(folder);
  made_.make(work / "work");
  const std::string options =
      fmt::format("lowerdir={},upperdir={},workdir={}", modules.native(), folder.native(), work.native());
  if (::mount("modules", folder.c_str(), "overlay", 0, options.c_str()) != 0)
    attach(modules, folder, nullptr, MS_BIND);
  mounted_ = folder;
} catch (const std::exception&) {
  made_.remove();
}

void ModuleFolder::hide() {
  if (!mounted_.empty()) ::umount2(std::exchange(mounted_, {}).c_str(), MNT_DETACH);
  made_.remove();
}

}  // namespace aenv::guest
