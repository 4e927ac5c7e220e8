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
  // Shows the modules if the image has kmod, or if the command names one of its tools, as it may in an image
  // with BusyBox.
  void show_for(const std::vector<std::string>& command);
  // Does nothing if the folder has modules already. A failure is ignored, since a command must run even on a
  // full disk or with an odd /lib.
  void show();
  // Removes the mount, and the folders that were made for it.
  void hide();

 private:
  Path mounted_;
  MadeFolders made_;
};

}  // namespace aenv::guest
