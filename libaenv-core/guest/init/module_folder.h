#pragma once

#include <string>
#include <vector>

#include "guest/init/made_folders.h"

namespace aenv::guest {

// Shows the kernel's modules at /lib/modules/VERSION, where an image's own modprobe and modinfo look for
// them. They are the lower half of an overlay, so what a package installs in that folder still goes to the
// disk.
//
// The mount needs folders on the disk, and time. So a guest gets it only when it has a use for it.
class ModuleFolder {
 public:
  // Does nothing if the modules are there already. A failure is ignored, since a command must run even on a
  // full disk or with an odd /lib.
  void show();
  // Removes the mount, and the folders that were made for it.
  void hide();

 private:
  Path mounted_;
  MadeFolders made_;
};

// Whether a command line mentions modprobe or modinfo.
bool names_a_module_tool(const std::vector<std::string>& command);

// Shows the modules for good if the image has kmod, or if the command names one of its tools, as it may in an
// image with BusyBox. Returns whether that was so. The disk of modules may be remote and out of reach, so a
// child process does the work, and this waits only a few seconds for it.
bool show_modules_for(const std::vector<std::string>& command);

}  // namespace aenv::guest
