#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace aenv::vmm {

struct CgroupLimits {
  uint64_t memory_bytes = 0;
  uint32_t cpus = 0;
  uint32_t threads = 0;
};

enum class Resource { kMemory, kCpu, kThreads };

// The cgroups that hold one VMM to its limits, as far as the host lets us make them: one under cgroup v2,
// else one for each resource. They are removed with this object, which must outlive the VMM's process.
class ControlGroup {
 public:
  struct Group {
    Path folder;
    std::vector<Resource> limited;
    // A process joins by writing "0" to this descriptor.
    UniqueFd members;
    // The group's folder, for CLONE_INTO_CGROUP. It is opened only under v2, where moving an existing process
    // into a group takes milliseconds.
    UniqueFd folder_fd;
  };
  static constexpr size_t kMaxGroups = 3;

  // The groups' paths are first written to `list_file`, so that another process can remove them if we are
  // killed.
  ControlGroup(const CgroupLimits& limits, Path list_file);
  ControlGroup(const ControlGroup&) = delete;
  ControlGroup& operator=(const ControlGroup&) = delete;
  ~ControlGroup();

  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

 private:
  Path list_file_;
  std::vector<Group> groups_;
};

// Removes the groups that `list_file` names, if that file exists. Their process must be dead or dying.
void remove_control_groups(const Path& list_file);

}  // namespace aenv::vmm
