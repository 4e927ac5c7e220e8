#include "guest/init/systemd.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/text.h"
#include "guest/init/mounts.h"

namespace aenv::guest::systemd {
namespace {

constexpr std::array kMaskedUnits{
    // Nobody can type at the console.
    "getty.target", "console-getty.service", "systemd-firstboot.service",
    // The network is up already, and these would wait for a card that they do not manage.
    "systemd-networkd-wait-online.service", "NetworkManager-wait-online.service",
    // The VM has no such hardware.
    "modprobe@drm.service", "modprobe@efi_pstore.service",
    // A tmpfs would hide the files, drives and copies in /tmp.
    "tmp.mount",
    // The agent has given the VM its own entropy, which no seed from a shared disk should be credited beside.
    "systemd-random-seed.service"};

constexpr auto kRunFiles = std::to_array<std::pair<const char*, std::string_view>>({
    {"/run/systemd/network/00-aenv.link", "[Match]\nDriver=virtio_net\n[Link]\nMACAddressPolicy=none\n"},
    {"/run/systemd/network/00-aenv.network", "[Match]\nName=eth0\n[Link]\nUnmanaged=yes\n"},
    {"/run/NetworkManager/conf.d/00-aenv.conf",
     "[main]\nrc-manager=unmanaged\n[keyfile]\nunmanaged-devices=interface-name:eth0\n"},
    // The agent has loaded the drivers of the VM's devices. udev would add a dozen that nothing has asked
    // for.
    {"/run/udev/rules.d/80-drivers.rules", ""},
    // This stands in for the rule that empties /tmp at boot.
    {"/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -\nd /var/tmp 1777 root root -\n"},
});

}  // namespace

Path find() {
  for (const char* path : {"/usr/lib/systemd/systemd", "/lib/systemd/systemd"}) {
    if (path_exists(path)) return path;
  }
  fail(ErrorCode::kNotFound, "the image has no /lib/systemd/systemd; install the package systemd in it");
}

bool is_systemd(const Path& program) {
  std::error_code ignored;
  return std::filesystem::canonical(program, ignored).filename() == "systemd";
}

void prepare_run_folder() {
  const Path units = "/run/systemd/system";
  make_directories("/run");
  attach("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755");
  make_directories(units);
  for (const char* unit : kMaskedUnits) std::filesystem::create_symlink("/dev/null", units / unit);
  for (const auto& [path, content] : kRunFiles) {
    make_directories(Path(path).parent_path());
    write_all(open_file(path, O_WRONLY | O_CREAT).get(), as_bytes(content), path);
  }
}

NotifySocket::NotifySocket()
    : socket_(
          checked_fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "making a socket")) {
  // An abstract address is a zero byte and then the name.
  const std::string_view name = std::strchr(kVariable, '@') + 1;
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  if (::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), length) != 0)
    fail_errno("listening for systemd");
}

bool NotifySocket::read_ready() {
  std::array<char, 4 * kKiB> message;
  for (ssize_t count = 0; (count = ::read(socket_.get(), message.data(), message.size())) > 0;) {
    const auto lines = split({message.data(), static_cast<size_t>(count)}, '\n');
    if (std::ranges::find(lines, "READY=1") != lines.end()) return true;
  }
  return false;
}

bool is_in_maintenance(pid_t init) {
  return std::ranges::any_of(std::array{"emergency", "rescue"}, [&](const char* mode) {
    const std::string link = fmt::format("/proc/{}/root/run/systemd/units/invocation:{}.service", init, mode);
    struct stat status {};
    return ::lstat(link.c_str(), &status) == 0;
  });
}

void restart_journal() {
  const auto pids = read_file_if_exists("/sys/fs/cgroup/system.slice/systemd-journald.service/cgroup.procs");
  if (!pids) return;
  for (const std::string_view line : split(*pids, '\n')) {
    if (const auto pid = parse_unsigned(line); pid > 0U) ::kill(static_cast<pid_t>(*pid), SIGTERM);
  }
}

}  // namespace aenv::guest::systemd
