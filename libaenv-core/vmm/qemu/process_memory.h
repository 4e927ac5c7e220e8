#pragma once

#include <sys/types.h>

#include "base/fd.h"
#include "vmm/driver/page_set.h"

namespace aenv::vmm {

// Guest memory inside a VMM that is our child: one private mapping, in which every page that the guest has
// written is anonymous.
class ProcessMemory {
 public:
  ProcessMemory(pid_t pid, uint64_t address, uint64_t size_bytes);

  // Turns on write tracking, with a userfaultfd that the process opened. Returns false if the kernel lacks
  // write tracking, which came in Linux 6.7.
  bool start_tracking(UniqueFd userfaultfd);
  [[nodiscard]] bool tracking() const { return static_cast<bool>(tracker_); }

  // Adds to `found` the pages written since the last call. The first call adds all pages that were ever
  // written. If this throws, the pages that it has added are valid, and will not be reported again. The guest
  // may be running.
  void take_written(PageSet& found);
  // All pages that were ever written, whether resident or swapped out.
  [[nodiscard]] PageSet private_pages() const;

  // Reads the runs' bytes, one after another.
  void read(std::span<const PageRun> runs, MutableBytes buffer) const;

 private:
  pid_t pid_;
  uint64_t address_;
  uint64_t size_bytes_;
  UniqueFd pagemap_;
  UniqueFd tracker_;
};

// Whether this host has write tracking. It finds out by trying it on a page of this process.
bool host_tracks_writes();

}  // namespace aenv::vmm
