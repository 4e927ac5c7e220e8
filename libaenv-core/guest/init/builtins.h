#pragma once

#include <functional>
#include <string>
#include <vector>

namespace aenv::guest {

// Jobs that need nothing from the image. Each runs as a process of its own on the standard streams:
//
//   sync                           writes out every filesystem
//   pack PATH                      a tree as an archive on stdout
//   unpack PATH NAME [OWNER]       and back, from stdin
//   mount SLOT BYTES PATH ro|rw    a drive that has just been put in a slot
//   mount-new SLOT BYTES PATH USER the same for a new volume, which also gets an owner
//   modules SLOT BYTES             makes the agent the kernel's module loader, with the disk in that slot
//   start-init PROGRAM [ARG...]    the image's init, as init_system.h describes
//   free-ranges SLOT               the unused ranges of a disk, as free_space.h describes
//   connect PORT                   joins the streams to a TCP port of this guest
//   build ... | files ...          the jobs of build_jobs.h and file_jobs.h
//   sync-tree ...                  the jobs of sync_jobs.h
//   link tcp PORT | link udp       this guest's end of another VM's link, as link_jobs.h describes
//   grow BYTES                     the root filesystem, after its disk
//
// Returns an exit status. An error is one line on stderr.
int run_builtin(const std::vector<std::string>& words);

// Returns the exit status that `work` does. If it throws, this writes the message to `errors` as one line,
// and returns the error's status.
int reporting_errors(int errors, const std::function<int()>& work);

}  // namespace aenv::guest
