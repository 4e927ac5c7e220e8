#include "guest/init/boot.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>

#include <array>

#include "base/error.h"
#include "base/file.h"
#include "guest/init/boot_id.h"
#include "guest/init/devices.h"
#include "guest/init/modules.h"
#include "guest/init/mounts.h"
#include "guest/init/settings.h"

namespace aenv::guest {
namespace {

struct Mount {
  const char* type;
  const char* path;
  unsigned long flags;
  const char* options;
};

// /tmp and /run stay on the disk, as in a container: images keep files there, and files written there should
// appear on a snapshot's disk.
constexpr auto kMounts = std::to_array<Mount>({
    {"proc", "/proc", kDataOnly, ""},
    {"sysfs", "/sys", kDataOnly, ""},
    {"cgroup2", "/sys/fs/cgroup", kDataOnly, ""},
    {"devtmpfs", "/dev", MS_NOSUID, "mode=0755"},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"mqueue", "/dev/mqueue", kDataOnly, ""},
});

void mount_filesystem(const Mount& mount) {
  struct stat status {};
  if (::lstat(mount.path, &status) == 0 && !S_ISDIR(status.st_mode)) ::unlink(mount.path);
  make_directories(mount.path);
  // A kernel may lack a filesystem that only some programs want.
  if (::mount(mount.type, mount.path, mount.type, mount.flags, mount.options) != 0 && errno != ENODEV) {
    fail_errno("mounting {}", mount.path);
  }
}

// The host names the modules' files so that they sort in load order.
void load_modules() {
  for (const std::string& name : list_directory("/modules")) {
    const UniqueFd module = open_file(Path("/modules") / name, O_RDONLY);
    if (::syscall(SYS_finit_module, module.get(), "", 0) != 0 && errno != EEXIST && errno != ENODEV) {
      fail_errno("loading the module {}", name);
    }
  }
}

void switch_root() {
  mount_disk(0, "/root", false);
  ::umount2("/dev", MNT_DETACH);
  remove_tree("/modules");
  if (::chdir("/root") != 0 || ::mount(".", "/", nullptr, MS_MOVE, nullptr) != 0 || ::chroot(".") != 0 ||
      ::chdir("/") != 0) {
    fail_errno("making the image the root");
  }
}

// A disk that was saved while services ran has their PID files and sockets. A boot gives out much the same
// PIDs again, so a service such as dockerd would take its old file for a sign that it runs already.
void clear_stale_run_files(const Path& folder) {
  namespace fs = std::filesystem;
  constexpr int kMaxDepth = 3;
  std::error_code error;
  std::error_code ignored;
  if (fs::is_symlink(folder, ignored)) return;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry.depth() == kMaxDepth) entry.disable_recursion_pending();
    const fs::file_type type = entry->symlink_status(ignored).type();
    if (type == fs::file_type::socket) ::unlink(entry->path().c_str());
    // The file itself stays, since an image may have made it for a user who cannot.
    if (type == fs::file_type::regular && entry->path().extension() == ".pid" &&
        entry->file_size(ignored) > 0)
      fs::resize_file(entry->path(), 0, ignored);
  }
}

}  // namespace

void raise_loopback() {
  const UniqueFd socket = checked_fd(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "making a socket");
  ifreq request{};
  std::strcpy(request.ifr_name, "lo");
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  if (::ioctl(socket.get(), SIOCSIFFLAGS, &request) != 0) fail_errno("bringing up the loopback interface");
}

void boot() {
  ::umask(022);
  mount_filesystem({"devtmpfs", "/dev", 0, ""});
  load_modules();
  keep_own_libraries();
  switch_root();
  for (const Mount& mount : kMounts) mount_filesystem(mount);
  complete_devices();
  for (const char* folder : {"/run", "/var/run"}) clear_stale_run_files(folder);
  cover_boot_id();
  raise_loopback();
  tune_kernel();
  // Container engines expect this, since systemd does it. It also lets a mount reach commands that have a
  // mount namespace of their own.
  attach("", "/", nullptr, MS_REC | MS_SHARED);
}

// If the first process exited instead, the kernel would panic and print many more lines.
void end_guest(std::string_view reason) {
  ::dprintf(STDERR_FILENO, "aenv-guest: %s\n", std::string(reason).c_str());
  ::tcdrain(STDERR_FILENO);
  ::reboot(RB_AUTOBOOT);
  std::abort();
}

}  // namespace aenv::guest
