#include "guest/init/settings.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace aenv::guest {
namespace {

// The kernel derives many of its limits from the amount of memory, which in a small guest makes them lower
// than programs expect.
constexpr auto kSysctls = std::to_array<std::pair<std::string_view, std::string_view>>({
    // Runtimes and sanitizers reserve far more than they touch, and Redis forks to save.
    {"vm/overcommit_memory", "1"},
    {"vm/max_map_count", "1048576"},
    {"kernel/threads-max", "131072"},
    {"kernel/pid_max", "4194304"},
    {"fs/file-max", "9223372036854775807"},
    {"fs/inotify/max_user_instances", "1024"},
    {"fs/inotify/max_user_watches", "524288"},
    {"fs/epoll/max_user_watches", "1048576"},
    {"user/max_user_namespaces", "65536"},
    {"user/max_mnt_namespaces", "65536"},
    {"user/max_net_namespaces", "65536"},
    {"net/unix/max_dgram_qlen", "512"},
    // Images count on a container's defaults: any user may listen on any port, and ping.
    {"net/ipv4/ip_unprivileged_port_start", "0"},
    {"net/ipv4/ping_group_range", "0 2147483647"},
});

constexpr rlim_t kDescriptorLimit = 1 << 20;
constexpr rlim_t kSoftDescriptorLimit = 1 << 16;
constexpr rlim_t kProcessLimit = 1 << 16;
// These have the same number in every distribution.
constexpr gid_t kTtyGroup = 5;
constexpr gid_t kDiskGroup = 6;

struct DeviceNode {
  const char* path;
  unsigned major, minor;
  mode_t permissions;
  gid_t group = 0;
};

// Linux has fixed these numbers, so they need not be read from the disk of modules.
constexpr auto kOnDemandDevices = std::to_array<DeviceNode>({
    {"/dev/autofs", 10, 235, 0644},
    {"/dev/btrfs-control", 10, 234, 0660, kDiskGroup},
    {"/dev/fuse", 10, 229, 0666},
    {"/dev/loop-control", 10, 237, 0660, kDiskGroup},
    {"/dev/mapper/control", 10, 236, 0600},
    {"/dev/net/tun", 10, 200, 0666},
    {"/dev/vhost-net", 10, 238, 0600},
});
constexpr unsigned kLoopMajor = 7;
constexpr unsigned kLoopDevices = 8;

void try_write(const std::string& path, std::string_view value) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t written = ::write(file.get(), value.data(), value.size());
}

void add_node(const DeviceNode& node, mode_t type) {
  make_directories(Path(node.path).parent_path());
  if ((::mknod(node.path, type, makedev(node.major, node.minor)) != 0 && errno != EEXIST) ||
      ::chown(node.path, 0, node.group) != 0 || ::chmod(node.path, node.permissions) != 0) {
    fail_errno("making {}", node.path);
  }
}

void delegate_cgroup_controllers() {
  const std::string controllers = read_file_if_exists("/sys/fs/cgroup/cgroup.controllers").value_or("");
  std::string request;
  for (const std::string_view name : split(trim(controllers), ' ')) request += fmt::format("+{} ", name);
  try_write("/sys/fs/cgroup/cgroup.subtree_control", request);
}

}  // namespace

void try_sysctl(std::string_view name, std::string_view value) {
  try_write("/proc/sys/" + std::string(name), value);
}

void tune_kernel() {
  for (const auto& [name, value] : kSysctls) try_sysctl(name, value);
  const rlimit descriptors{kSoftDescriptorLimit, kDescriptorLimit};
  const rlimit processes{kProcessLimit, kProcessLimit};
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  ::setrlimit(RLIMIT_NPROC, &processes);
  ::setrlimit(RLIMIT_SIGPENDING, &processes);
  delegate_cgroup_controllers();
}

void complete_devices() {
  for (const auto& [name, target] : {std::pair{"/dev/fd", "/proc/self/fd"},
                                     {"/dev/stdin", "/proc/self/fd/0"},
                                     {"/dev/stdout", "/proc/self/fd/1"},
                                     {"/dev/stderr", "/proc/self/fd/2"},
                                     {"/dev/core", "/proc/kcore"}}) {
    if (::symlink(target, name) != 0 && errno != EEXIST) fail_errno("making {}", name);
  }
  for (const char* device : {"/dev/fuse", "/dev/net/tun", "/dev/vsock"}) ::chmod(device, 0666);
  for (const char* device : {"/dev/tty", "/dev/ptmx"}) {
    [[maybe_unused]] const int result = ::chown(device, 0, kTtyGroup);
  }
}

void add_on_demand_devices() {
  for (const DeviceNode& node : kOnDemandDevices) add_node(node, S_IFCHR);
  for (unsigned number = 0; number < kLoopDevices; ++number)
    add_node({fmt::format("/dev/loop{}", number).c_str(), kLoopMajor, number, 0660, kDiskGroup}, S_IFBLK);
}

}  // namespace aenv::guest
