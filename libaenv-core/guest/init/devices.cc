#include "guest/init/devices.h"

// clang-format off
#include <sys/socket.h>
#include <linux/vm_sockets.h>
// clang-format on
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <ctime>
#include <functional>
#include <thread>

#include "base/error.h"
#include "guest/init/boot_id.h"

namespace aenv::guest {
namespace {

constexpr std::chrono::seconds kDeviceTimeout{30};
constexpr int64_t kSecondNs = 1'000'000'000;
// A running guest's clock is left alone if it is behind by less than this.
constexpr int64_t kMinCorrectionNs = kSecondNs / 20;
constexpr unsigned long kExt4ResizeFs = _IOW('f', 16, uint64_t);

void await(std::string_view what, const std::function<bool()>& condition) {
  for (const Deadline deadline = Deadline::after(kDeviceTimeout); !condition();) {
    if (deadline.passed()) fail(ErrorCode::kFailed, "{} did not appear", what);
    std::this_thread::sleep_for(Milliseconds(1));
  }
}

void set_clock(const agent::Hello& hello) {
  const auto wanted = static_cast<int64_t>(hello.time_ns);
  if (hello.reason == agent::HelloReason::kCarryOn) {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    // The host's time is old by the time it arrives, so it is never used to set a running guest's clock back.
    if (wanted - (now.tv_sec * kSecondNs + now.tv_nsec) < kMinCorrectionNs) return;
  }
  const timespec time{wanted / kSecondNs, wanted % kSecondNs};
  if (::clock_settime(CLOCK_REALTIME, &time) != 0) fail_errno("setting the clock");
}

// Adds entropy and forces a reseed. Adding entropy alone would leave the generator on its old key for up to a
// minute.
void rekey_random(std::string_view entropy, int random_device) {
  std::vector<int> request(2 + (entropy.size() + sizeof(int) - 1) / sizeof(int));  // a rand_pool_info
  request[0] = static_cast<int>(entropy.size() * 8);
  request[1] = static_cast<int>(entropy.size());
  std::memcpy(&request[2], entropy.data(), entropy.size());
  if (::ioctl(random_device, RNDADDENTROPY, request.data()) != 0 ||
      ::ioctl(random_device, RNDRESEEDCRNG) != 0) {
    fail_errno("reseeding the random generator");
  }
}

// The file is under /dev, so that it is never on a disk, or in an image made from that disk. It is replaced
// by a rename, because processes keep running through a fork and must never read half a file.
void write_identity_file(const char* name, std::string_view content) {
  const Path folder = "/dev/aenv";
  ::mkdir(folder.c_str(), 0755);
  write_all(open_file(folder / ".new", O_WRONLY | O_CREAT | O_TRUNC, 0444).get(), as_bytes(content), name);
  rename_path(folder / ".new", folder / name);
}

}  // namespace

Path disk_device(uint32_t slot) { return fmt::format("/dev/vd{}", static_cast<char>('a' + slot)); }

void mount_disk(uint32_t slot, const Path& folder, bool read_only) {
  const Path device = disk_device(slot);
  await(device.native(), [&] { return path_exists(device); });
  make_directories(folder);
  // Discards tell the host which of the upper's data is no longer used. noinit_itable skips zeroing the
  // unused inode tables, which already read as zeros.
  if (::mount(device.c_str(), folder.c_str(), "ext4", MS_NOATIME | (read_only ? MS_RDONLY : 0),
              "discard,noinit_itable") != 0) {
    fail_errno("mounting the ext4 filesystem on {}", device.native());
  }
}

void await_disk_size(uint32_t slot, uint64_t size_bytes) {
  const Path device = disk_device(slot);
  await(fmt::format("the new size of {}", device.native()), [&] { return size_of(device) == size_bytes; });
}

void grow_filesystem(const Path& folder, uint64_t size_bytes) {
  const UniqueFd root = open_file(folder, O_RDONLY | O_DIRECTORY);
  struct statvfs filesystem {};
  if (::fstatvfs(root.get(), &filesystem) != 0) fail_errno("{}", folder.native());
  uint64_t blocks = size_bytes / filesystem.f_bsize;
  // Turn noinit_itable off for the resize. With it, the kernel would zero the new inode tables during the
  // resize, and not in the background.
  const auto remount = [&](const char* option) {
    ::mount(nullptr, folder.c_str(), nullptr, MS_REMOUNT | MS_NOATIME, option);
  };
  remount("init_itable");
  const ScopeExit restore([&] { remount("noinit_itable"); });
  if (::ioctl(root.get(), kExt4ResizeFs, &blocks) != 0) fail_errno("growing the filesystem");
}

UniqueFd open_serial_port() {
  UniqueFd port;
  await("the virtio-serial port", [&] {
    for (const std::string& name : list_directory("/dev")) {
      if (name.starts_with("vport") && name.ends_with("p1")) {
        port.reset(::open((Path("/dev") / name).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
      }
    }
    return static_cast<bool>(port);
  });
  return port;
}

UniqueFd listen_vsock() {
  UniqueFd listener =
      checked_fd(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "making a vsock");
  sockaddr_vm address{};
  address.svm_family = AF_VSOCK;
  address.svm_cid = VMADDR_CID_ANY;
  address.svm_port = agent::kVsockPort;
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), 16) != 0) {
    fail_errno("listening on vsock");
  }
  return listener;
}

UniqueFd accept_vsock(int listener) {
  sockaddr_vm peer{};
  socklen_t length = sizeof peer;
  UniqueFd connection(
      ::accept4(listener, reinterpret_cast<sockaddr*>(&peer), &length, SOCK_CLOEXEC | SOCK_NONBLOCK));
  return peer.svm_cid == VMADDR_CID_HOST ? std::move(connection) : UniqueFd();
}

void apply_identity(const agent::Hello& hello, int random_device) {
  if (hello.time_ns != 0) set_clock(hello);
  if (!hello.entropy.empty()) rekey_random(hello.entropy, random_device);
  if (hello.reason == agent::HelloReason::kNewVm) renew_boot_id();
  if (!hello.hostname.empty() && ::sethostname(hello.hostname.data(), hello.hostname.size()) != 0) {
    fail_errno("setting the hostname");
  }
  if (!hello.vm_id.empty()) write_identity_file("id", hello.vm_id + "\n");
  if (!hello.metadata.empty()) write_identity_file("metadata.json", hello.metadata);
}

}  // namespace aenv::guest
