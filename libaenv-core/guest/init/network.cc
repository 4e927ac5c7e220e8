#include "guest/init/network.h"

#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>

#include "base/error.h"
#include "base/file.h"
#include "guest/init/link_jobs.h"
#include "guest/init/settings.h"
#include "net/layout.h"
#include "net/tcp.h"

namespace aenv::guest {
namespace {

namespace layout = net::layout;

constexpr const char* kCard = "eth0";
constexpr const char* kStaging = "/dev/.etc";
constexpr std::string_view kLocalhost = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
constexpr uint64_t kMaxHostsBytes = 16 * kMiB;

// The image's /etc/hosts, with lines for localhost added if it has none.
std::string first_hosts() {
  struct stat status {};
  const bool usable = ::stat("/etc/hosts", &status) == 0 && S_ISREG(status.st_mode) &&
                      static_cast<uint64_t>(status.st_size) < kMaxHostsBytes;
  std::string hosts = usable ? read_file("/etc/hosts") : "";
  if (!hosts.empty() && !hosts.ends_with('\n')) hosts += '\n';
  return hosts.find("localhost") == std::string::npos ? std::string(kLocalhost) + hosts : hosts;
}

// Mounts a file in memory over /etc/NAME, and returns it. The result is empty if that fails, since a guest
// must boot even with a full disk or an odd /etc.
UniqueFd cover(const char* name, std::string_view content) {
  const Path source = Path(kStaging) / name;
  const Path target = Path("/etc") / name;
  UniqueFd file = open_file(source, O_RDWR | O_CREAT);
  write_all(file.get(), as_bytes(content), name);
  ::mknod(target.c_str(), S_IFREG | 0644, 0);
  // Unlike mount(2), move_mount mounts over a symbolic link itself. In many images these files are dangling
  // links.
  const UniqueFd copy(::open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  const bool covered = ::move_mount(copy.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH) == 0 ||
                       ::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr) == 0;
  return covered ? std::move(file) : UniqueFd();
}

void rewrite(int file, std::string_view content, const char* path) {
  pwrite_all(file, as_bytes(content), 0, path);
  if (::ftruncate(file, static_cast<off_t>(content.size())) != 0) fail_errno("writing {}", path);
}

sockaddr socket_address(const net::Address& address) {
  sockaddr_storage storage{};
  net::Endpoint{address}.store(storage);
  sockaddr plain{};
  std::memcpy(&plain, &storage, sizeof plain);
  return plain;
}

void set_card(bool up) {
  const UniqueFd socket = checked_fd(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "making a socket");
  const auto control = [&](unsigned long request, void* argument) {
    if (::ioctl(socket.get(), request, argument) != 0 && errno != EEXIST) fail_errno("setting up {}", kCard);
  };
  ifreq card{};
  std::strncpy(card.ifr_name, kCard, IFNAMSIZ - 1);
  // The guest's root may have renamed the card, or moved it to another namespace.
  if (::ioctl(socket.get(), SIOCGIFFLAGS, &card) != 0) return;
  if (up) {
    // The gateway passes no IPv6, and with IPv6 off the card sends no packets of its own accord.
    try_sysctl("net/ipv6/conf/eth0/disable_ipv6", "1");
    card.ifr_addr = socket_address(layout::kGuest);
    control(SIOCSIFADDR, &card);
    card.ifr_netmask = socket_address(layout::kGuestMask);
    control(SIOCSIFNETMASK, &card);
  }
  card.ifr_flags = up ? IFF_UP | IFF_MULTICAST : IFF_MULTICAST;
  control(SIOCSIFFLAGS, &card);
  if (!up) return;
  const sockaddr anywhere = socket_address(net::Address::v4(0));
  rtentry route{.rt_dst = anywhere,
                .rt_gateway = socket_address(layout::kGateway),
                .rt_genmask = anywhere,
                .rt_flags = RTF_UP | RTF_GATEWAY};
  control(SIOCADDRT, &route);
}

}  // namespace

Network::Network() {
  make_directories(kStaging);
  if (::mount("aenv", kStaging, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0755") != 0)
    fail_errno("mounting {}", kStaging);
  ::mkdir("/etc", 0755);
  hosts_ = cover("hosts", first_hosts());
  hostname_ = cover("hostname", "");
  cover("resolv.conf", fmt::format("nameserver {}\n", layout::kGateway.text()));
  ::umount2(kStaging, MNT_DETACH);
  ::rmdir(kStaging);
}

void Network::follow(const agent::Hello& hello) {
  if (!hello.hostname.empty() && hosts_) write_own_hosts_line(hello);
  if (!hello.hostname.empty() && hostname_) rewrite(hostname_.get(), hello.hostname + "\n", "/etc/hostname");
  const bool wanted = hello.network == agent::Connectivity::kOnline;
  if (hello.network == agent::Connectivity::kAsBefore || wanted == online_) return;
  set_card(wanted);
  online_ = wanted;
}

// Replaces our line in /etc/hosts, and keeps the lines that programs have added.
void Network::write_own_hosts_line(const agent::Hello& hello) {
  std::string hosts(std::min(size_of(hosts_.get(), "/etc/hosts"), kMaxHostsBytes), '\0');
  pread_exact(hosts_.get(), as_mutable_bytes(hosts), 0, "/etc/hosts");
  if (const size_t at = hosts.rfind(own_line_); at != std::string::npos) hosts.erase(at, own_line_.size());
  if (!hosts.empty() && !hosts.ends_with('\n')) hosts += '\n';
  own_line_ = fmt::format("{}127.0.1.1\t{}\n", hello.hosts, hello.hostname);
  hosts += own_line_;
  rewrite(hosts_.get(), hosts, "/etc/hosts");
}

void connect_streams_to(uint16_t port) {
  std::signal(SIGPIPE, SIG_IGN);
  const UniqueFd server = connect_within_guest(port);
  if (!net::relay({STDIN_FILENO, server.get()}, {server.get(), STDOUT_FILENO}, false))
    fail(ErrorCode::kFailed, "the connection to port {} was cut off", port);
}

}  // namespace aenv::guest
