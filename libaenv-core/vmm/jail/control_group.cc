#include "vmm/jail/control_group.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace aenv::vmm {
namespace {

constexpr std::string_view kRoot = "/sys/fs/cgroup";
constexpr std::string_view kNamePrefix = "aenv-vm-";
// The kernel's default period for a CPU quota.
constexpr uint64_t kPeriodUs = 100'000;
constexpr std::chrono::seconds kEmptyingTimeout{10};

struct Controller {
  Resource resource;
  const char* name;
  const char* v1_file;
  const char* v2_file;
};
constexpr auto kControllers = std::to_array<Controller>({
    {Resource::kMemory, "memory", "memory.limit_in_bytes", "memory.max"},
    {Resource::kCpu, "cpu", "cpu.cfs_quota_us", "cpu.max"},
    {Resource::kThreads, "pids", "pids.max", "pids.max"},
});

uint64_t limit_of(Resource resource, const CgroupLimits& limits) {
  return resource == Resource::kMemory ? limits.memory_bytes
         : resource == Resource::kCpu  ? limits.cpus * kPeriodUs
                                       : limits.threads;
}

UniqueFd try_open(const Path& path, int flags) { return UniqueFd(::open(path.c_str(), flags | O_CLOEXEC)); }

bool try_write(const Path& file, std::string_view text) {
  const UniqueFd fd = try_open(file, O_WRONLY);
  return fd && ::write(fd.get(), text.data(), text.size()) >= 0;
}

bool lists(std::string_view list, char separator, std::string_view word) {
  const auto words = split(trim(list), separator);
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Returns this process's group in the hierarchy of a v1 controller, or in the v2 hierarchy if `controller` is
// empty.
std::optional<Path> own_group(std::string_view membership, std::string_view controller) {
  for (const std::string_view line : split(membership, '\n')) {
    const auto fields = split(line, ':');  // hierarchy, controllers, group
    if (fields.size() == 3 && lists(fields[1], ',', controller)) return Path(fields[2]).relative_path();
  }
  return std::nullopt;
}

bool delegate_controllers(const Path& group) {
  const std::string offered = read_file_if_exists(group / "cgroup.controllers").value_or("");
  // Enabling the memory controller fails in a group that has processes, as we want. Enabling only cpu and
  // pids would succeed there, and turn the group into a threaded one.
  if (!lists(offered, ' ', "memory")) return false;
  const std::string enabled = read_file(group / "cgroup.subtree_control");
  std::string wanted;
  for (const Controller& controller : kControllers) {
    if (lists(offered, ' ', controller.name) && !lists(enabled, ' ', controller.name))
      wanted += fmt::format("+{} ", controller.name);
  }
  return wanted.empty() || try_write(group / "cgroup.subtree_control", wanted);
}

// Under v2 a group with processes cannot have limited children, so the VMMs' groups go beside the one that
// our background processes are in.
std::optional<Path> make_v2_parent(std::string_view membership) {
  const auto own = own_group(membership, "");
  if (!own || !(own->empty() || own->filename() == "aenv")) return std::nullopt;
  const Path base = kRoot / own->parent_path();
  if (!delegate_controllers(base)) return std::nullopt;
  const Path parent = base / "aenv-vms";
  ::mkdir(parent.c_str(), 0755);
  return delegate_controllers(parent) ? std::optional(parent) : std::nullopt;
}

}  // namespace

ControlGroup::ControlGroup(const CgroupLimits& limits, Path list_file) : list_file_(std::move(list_file)) {
  const std::string membership = read_file_if_exists("/proc/self/cgroup").value_or("");
  const std::string name = std::string(kNamePrefix) + random_hex(16);
  const bool v2 = path_exists(Path(kRoot) / "cgroup.controllers");
  const auto v2_parent = v2 ? make_v2_parent(membership) : std::nullopt;
  const UniqueFd listed = open_file(list_file_, O_WRONLY | O_CREAT | O_APPEND);
  ScopeExit undo([&] { remove_control_groups(list_file_); });
  for (const Controller& controller : kControllers) {
    // Under v1 the new group goes below our own group, whose limits then still hold.
    const auto own = own_group(membership, controller.name);
    if (v2 ? !v2_parent : !own) continue;
    const Path folder = (v2 ? *v2_parent : Path(kRoot) / controller.name / *own) / name;
    if (!v2 || groups_.empty()) {
      write_all(listed.get(), as_bytes(folder.native() + "\n"), list_file_.native());
      if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) continue;
      groups_.push_back({.folder = folder,
                         .members = try_open(folder / (v2 ? "cgroup.procs" : "tasks"), O_WRONLY),
                         .folder_fd = v2 ? try_open(folder, O_PATH) : UniqueFd()});
    }
    if (try_write(folder / (v2 ? controller.v2_file : controller.v1_file),
                  std::to_string(limit_of(controller.resource, limits)))) {
      groups_.back().limited.push_back(controller.resource);
    }
  }
  undo.dismiss();
}

ControlGroup::~ControlGroup() {
  try {
    remove_control_groups(list_file_);
  } catch (const std::exception&) {
    // The list of groups stays, so removing the VM tries again.
  }
}

void remove_control_groups(const Path& list_file) {
  const std::string paths = read_file_if_exists(list_file).value_or("");
  const Deadline deadline = Deadline::after(kEmptyingTimeout);
  for (const std::string_view line : split(paths, '\n')) {
    const Path folder = Path(line).lexically_normal();
    if (!folder.native().starts_with(kRoot) || !folder.filename().native().starts_with(kNamePrefix)) continue;
    while (::rmdir(folder.c_str()) != 0 && errno == EBUSY && !deadline.passed())
      std::this_thread::sleep_for(Milliseconds(1));
  }
}

}  // namespace aenv::vmm
