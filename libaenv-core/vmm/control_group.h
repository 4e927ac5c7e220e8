#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace aenv::vmm {

struct Allowance {
  uint64_t memory_bytes = 0;
  uint32_t cpus = 0;
  uint32_t threads = 0;
};

enum class Resource { kMemory, kCpu, kThreads };

// The cgroups that hold one VMM to an allowance, as far as the host lets us make them: one under cgroup v2,
// else one for each resource. They are removed with this object, which must outlive the process.
class ControlGroup {
 public:
  struct Group {
    Path folder;
    std::vector<Resource> limited;
    // A process joins by writing "0" to this.
    UniqueFd members;
    // Only under v2, where joining takes milliseconds unless a process is born in the group.
    UniqueFd birthplace;
  };
  static constexpr size_t kMaxGroups = 3;

  // The groups' paths are first written to the file `ledger`, in case we are killed.
  ControlGroup(const Allowance& allowance, Path ledger);
  ControlGroup(const ControlGroup&) = delete;
  ControlGroup& operator=(const ControlGroup&) = delete;
  ~ControlGroup();

  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

 private:
  Path ledger_;
  std::vector<Group> groups_;
};

// Removes the groups that a ledger lists, if there is one. Their process is dead or dying.
void remove_control_groups(const Path& ledger);

}  // namespace aenv::vmm
