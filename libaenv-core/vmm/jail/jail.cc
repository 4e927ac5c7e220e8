#include "vmm/jail/jail.h"

// clang-format off
#include <net/if.h>
#include <linux/if_tun.h>
// clang-format on
#include <linux/magic.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <set>

#include "base/capability.h"
#include "base/error.h"
#include "net/layout.h"

namespace aenv::vmm {
namespace {

bool write_text(const char* path, std::string_view text) {
  const UniqueFd file(::open(path, O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), text.data(), text.size()) >= 0;
}

bool copy_file(const char* from, const char* to) {
  const UniqueFd source(::open(from, O_RDONLY | O_CLOEXEC));
  const UniqueFd copy(::open(to, O_WRONLY | O_CREAT | O_CLOEXEC, 0555));
  ssize_t count = 0;
  while ((count = ::sendfile(copy.get(), source.get(), nullptr, kGiB)) > 0) {
  }
  return count == 0;
}

bool make_read_only(const char* path) {
  mount_attr attributes{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};
  if (::syscall(SYS_mount_setattr, AT_FDCWD, path, AT_RECURSIVE, &attributes, sizeof attributes) == 0)
    return true;
  // Before Linux 5.12 there is no mount_setattr, so remount instead. The mount's existing flags are repeated,
  // because a user namespace may not drop them.
  struct statvfs status {};
  return ::statvfs(path, &status) == 0 &&
         ::mount(nullptr, path, nullptr,
                 MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | (status.f_flag & (ST_NODEV | ST_NOEXEC)),
                 nullptr) == 0;
}

// This makes raw system calls, because the C library's wrappers would also try to change the user of the
// threads of the process that we were cloned from.
bool become(uid_t uid) {
  return ::syscall(SYS_setgroups, 0, nullptr) == 0 && ::syscall(SYS_setresgid, uid, uid, uid) == 0 &&
         ::syscall(SYS_setresuid, uid, uid, uid) == 0;
}

// The kernel does not check the modes of the block daemon's FUSE files, so the jail's user can read them
// in place, and the jail need not copy them.
bool is_on_fuse(const Path& path) {
  struct statfs status {};
  return ::statfs(path.c_str(), &status) == 0 && status.f_type == FUSE_SUPER_MAGIC;
}

bool closed_to_others(mode_t mode) {
  return (mode & S_IROTH) == 0 || ((mode & S_IXUSR) != 0 && (mode & S_IXOTH) == 0);
}

}  // namespace

// Beyond making the jail, we must still be able to read the memory of the other user's process, and to kill
// it.
bool may_change_user() {
  return has_capabilities(
      {CAP_SYS_ADMIN, CAP_SETUID, CAP_SETGID, CAP_MKNOD, CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE});
}

Jail::Jail(Options options)
    : options_(std::move(options)),
      uid_map_(fmt::format("{0} {0} 1", ::geteuid())),
      gid_map_(fmt::format("{0} {0} 1", ::getegid())) {
  std::set<std::string> folders{Path(kJailFolder).relative_path()};
  uint64_t size_bytes = kMiB + options_.scratch_bytes;
  for (const Exposed& exposed : options_.view) {
    Entry entry{.exposed = exposed, .target = exposed.path.relative_path()};
    if (::stat(exposed.host_path.c_str(), &entry.status) != 0) fail_errno("{}", exposed.host_path.native());
    // /bin and /lib mostly lead into /usr, and a link is cheaper than a mount.
    if (exposed.path.parent_path() == "/" && std::filesystem::is_symlink(exposed.host_path)) {
      const Path link = std::filesystem::read_symlink(exposed.host_path);
      if (link.relative_path().native().starts_with("usr/")) entry.link = link;
    }
    entry.copied = options_.uid && S_ISREG(entry.status.st_mode) && exposed.access == Access::kRead &&
                   closed_to_others(entry.status.st_mode) && !is_on_fuse(exposed.host_path);
    if (entry.copied) size_bytes += round_up(static_cast<uint64_t>(entry.status.st_size), kMiB);
    for (Path above = Path(entry.target).parent_path(); !above.empty(); above = above.parent_path())
      folders.insert(above);
    entries_.push_back(std::move(entry));
  }
  folders_.assign(folders.begin(), folders.end());
  for (Path& file : options_.scratch_files) file = file.relative_path();
  // The tmpfs is mounted with huge=never, because a hole in a memory dump means that the page is unchanged,
  // and a huge page would fill the holes around it. See firecracker/memory_dump.h.
  mount_options_ = fmt::format("mode=0755,size={},nr_inodes=1024,huge=never", size_bytes);
}

uint64_t Jail::clone_flags() const {
  return CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |
         (options_.uid ? 0 : CLONE_NEWUSER);
}

bool Jail::map_own_ids() const {
  return write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/uid_map", uid_map_) &&
         write_text("/proc/self/gid_map", gid_map_);
}

// The TAP device lasts as long as the namespace, and its owner needs no privilege to open it.
bool Jail::make_tap() const {
  const UniqueFd tun(::open("/dev/net/tun", O_RDWR | O_CLOEXEC));
  ifreq request{};
  std::strncpy(request.ifr_name, net::layout::kTap, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  return tun && ::ioctl(tun.get(), TUNSETIFF, &request) == 0 &&
         ::ioctl(tun.get(), TUNSETOWNER, static_cast<unsigned long>(options_.uid.value_or(::geteuid()))) ==
             0 &&
         ::ioctl(tun.get(), TUNSETPERSIST, 1UL) == 0;
}

bool Jail::place(const Entry& entry) const {
  const char* source = entry.exposed.host_path.c_str();
  const char* target = entry.target.c_str();
  const bool writable = entry.exposed.access == Access::kWrite;
  const mode_t type = entry.status.st_mode & S_IFMT;
  if (!entry.link.empty()) return ::symlink(entry.link.c_str(), target) == 0;
  if (entry.copied) return copy_file(source, target);
  // The host's node for a device may be accessible only to root, so make a new node.
  if (options_.uid && (type == S_IFCHR || type == S_IFBLK))
    return ::mknod(target, type | (writable ? 0666 : 0444), entry.status.st_rdev) == 0;
  return (type == S_IFDIR ? ::mkdir(target, 0755) : ::mknod(target, S_IFREG, 0)) == 0 &&
         ::mount(source, target, nullptr, MS_BIND | MS_REC, nullptr) == 0 &&
         (writable || make_read_only(target));
}

bool Jail::populate_root() const {
  ::umask(0);
  for (const std::string& folder : folders_) {
    if (::mkdir(folder.c_str(), 0755) != 0) return false;
  }
  for (const Entry& entry : entries_) {
    if (!place(entry)) return false;
  }
  for (const Path& file : options_.scratch_files) {
    if (::mknod(file.c_str(), S_IFREG | 0666, 0) != 0) return false;
  }
  ::umask(077);
  return true;
}

const char* Jail::enter(bool& made_tap) const {
  const char* root = options_.mount_point.c_str();
  if (!options_.uid && !map_own_ids()) return "setting up a user namespace";
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      ::mount("aenv", root, "tmpfs", MS_NOSUID, mount_options_.c_str()) != 0 || ::chdir(root) != 0) {
    return "mounting a root";
  }
  if (!populate_root()) return "mounting the VMM's files";
  made_tap = options_.tap && make_tap();
  if (::syscall(SYS_pivot_root, ".", ".") != 0 || ::umount2(".", MNT_DETACH) != 0 ||
      ::chdir(kJailFolder) != 0)
    return "changing the root";
  const int sealed =
      options_.scratch_files.empty()
          ? ::mount(nullptr, "/", nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, nullptr)
          : ::chmod(".", S_ISVTX | 0777);
  if (sealed != 0) return "protecting the root";
  if (options_.uid && !become(*options_.uid)) return "changing the user";
  return nullptr;
}

}  // namespace aenv::vmm
