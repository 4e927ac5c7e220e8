#include "guest/init/module_folder.h"

#include <sys/utsname.h>

#include <algorithm>

#include "guest/init/build_paths.h"
#include "guest/init/modules.h"
#include "guest/init/mounts.h"

namespace aenv::guest {
namespace {

// The overlay's work folder must be on the disk, and outside the folder that is overlaid.
Path work_folder_of(const Path& folder) { return folder.parent_path() / ".aenv-work"; }

bool names_a_module_tool(const std::string& word) {
  return word.find("modprobe") != std::string::npos || word.find("modinfo") != std::string::npos;
}

}  // namespace

void ModuleFolder::show_for(const std::vector<std::string>& command) {
  if (!mounted_.empty()) return;
  if (::access("/bin/kmod", F_OK) == 0 || ::access("/usr/bin/kmod", F_OK) == 0 ||
      std::ranges::any_of(command, names_a_module_tool)) {
    show();
  }
}

void ModuleFolder::show() try {
  utsname system{};
  if (!has_module_disk() || ::uname(&system) != 0) return;
  const Path folder = follow_links(Path("/lib/modules") / system.release);
  if (path_exists(folder / "modules.dep")) return;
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
