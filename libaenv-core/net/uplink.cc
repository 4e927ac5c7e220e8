#include "net/uplink.h"

#include <algorithm>

#include "base/capability.h"
#include "base/distribution.h"
#include "base/text.h"
#include "net/layout.h"
#include "net/sysctl.h"

namespace aenv::net {
namespace {

constexpr std::array<std::string_view, 5> kNames{"auto", "veth", "pasta", "slirp4netns", "none"};

// These options forward no port into the namespace, and map no address to the host's loopback.
std::vector<std::string> pasta_arguments(pid_t inside) {
  const auto address = [](uint32_t last) {
    return Address::v4(layout::kUserUplink.first.v4_number() + last).text();
  };
  std::vector<std::string> words{"--foreground", "--quiet",   "--config-net",   "--ipv4-only",
                                 "--no-map-gw",  "--no-dhcp", "--no-netns-quit"};
  const auto add = [&](const char* option, std::string value) {
    words.insert(words.end(), {option, std::move(value)});
  };
  for (const char* ports : {"--tcp-ports", "--udp-ports", "--tcp-ns", "--udp-ns"}) add(ports, "none");
  add("--ns-ifname", layout::kUplink);
  add("--address", address(100));
  add("--netmask", "24");
  add("--gateway", address(2));
  // Started as root, pasta would change to the user nobody, who cannot enter the namespace.
  if (::geteuid() == 0) add("--runas", "0:0");
  std::error_code unused;
  if (std::filesystem::equivalent("/proc/self/ns/user", fmt::format("/proc/{}/ns/user", inside), unused)) {
    // Given a PID, pasta would try to join that process's user namespace, although pasta is in it already.
    add("--netns", fmt::format("/proc/{}/ns/net", inside));
    words.emplace_back("--netns-only");
  } else {
    words.push_back(std::to_string(inside));
  }
  return words;
}

std::vector<std::string> slirp_arguments(pid_t inside) {
  return {"--configure",
          "--cidr=" + layout::kUserUplink.text(),
          "--disable-host-loopback",
          "--disable-dns",
          "--enable-seccomp",
          std::to_string(inside),
          layout::kUplink};
}

}  // namespace

Uplink parse_uplink(std::string_view text) {
  const auto* const found = std::find(kNames.begin(), kNames.end(), to_lower(trim(text)));
  if (found == kNames.end())
    fail(ErrorCode::kUsage, "'{}' is not one of auto, veth, pasta, slirp4netns, none", printable(text));
  return static_cast<Uplink>(found - kNames.begin());
}

std::string_view to_string(Uplink uplink) { return kNames.at(static_cast<size_t>(uplink)); }

bool may_use_veth() {
  return has_capabilities({CAP_NET_ADMIN, CAP_SYS_ADMIN}) &&
         ::access(sysctl_path("ipv4/route/flush").c_str(), W_OK) == 0;
}

void check_tun_is_usable() {
  if (::access("/dev/net/tun", R_OK | W_OK) != 0) {
    fail(ErrorCode::kFailed, "this user cannot open /dev/net/tun; {}",
         path_exists("/dev/net/tun")
             ? "run `sudo chmod 666 /dev/net/tun`"
             : "run `sudo modprobe tun`, or give the container `--device /dev/net/tun`");
  }
}

std::vector<Uplink> usable_uplinks(Uplink wanted) {
  if (wanted == Uplink::kNone) fail(ErrorCode::kFailed, "the setting net-uplink is none");
  check_tun_is_usable();
  if (wanted == Uplink::kAuto || wanted == Uplink::kVeth) {
    if (may_use_veth()) return {Uplink::kVeth};
    if (wanted == Uplink::kVeth)
      fail(ErrorCode::kFailed, "a veth needs CAP_NET_ADMIN, CAP_SYS_ADMIN and a writable /proc/sys");
  }
  std::vector<Uplink> uplinks;
  for (const Uplink uplink : {Uplink::kPasta, Uplink::kSlirp}) {
    if ((wanted == Uplink::kAuto || wanted == uplink) && find_bundled_or_in_path(to_string(uplink)))
      uplinks.push_back(uplink);
  }
  if (!uplinks.empty()) return uplinks;
  const char* package = wanted == Uplink::kSlirp ? "slirp4netns" : "passt";
  fail(ErrorCode::kFailed, "{} is not installed; {}",
       wanted == Uplink::kAuto ? "an uplink for this user" : to_string(wanted),
       how_to_install(package, package));
}

Child start_uplink(Uplink uplink, pid_t inside, int log_fd) {
  return Child({.program = find_bundled_or_in_path(to_string(uplink)).value_or(to_string(uplink)),
                .arguments = uplink == Uplink::kPasta ? pasta_arguments(inside) : slirp_arguments(inside),
                .fds = {-1, -1, log_fd},
                .die_with_parent = true});
}

void serialize(Codec& codec, Uplink& uplink) {
  codec.as_text(
      uplink, [](Uplink value) { return to_string(value); }, parse_uplink);
}

}  // namespace aenv::net
