#include "net/namespace.h"

// clang-format off
#include <net/if.h>
#include <linux/if_tun.h>
// clang-format on
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <thread>

#include "base/distribution.h"
#include "net/sysctl.h"

namespace aenv::net {
namespace {

constexpr std::chrono::seconds kUplinkTimeout{30};
constexpr int kAnswerOnlyOwnSubnet = 2;
constexpr layout::Mac kUplinkMac{6, 0, 0, 0, 1, 2};
constexpr layout::Mac kHostMac{6, 0, 0, 0, 1, 1};
// The host's end of a veth has no address. This address serves only as the next hop, which a permanent
// neighbour entry maps to that end's MAC.
constexpr Address kNextHop = layout::kVeths.first;

void write_text(const char* path, std::string_view text) {
  write_all(open_file(path, O_WRONLY).get(), as_bytes(text), path);
}

// Makes and enters a user namespace together with a network namespace. Ubuntu's AppArmor allows the unshare,
// and then refuses to let the ID maps be written.
void enter_new_user_namespace() try {
  const std::string user = fmt::format("0 {} 1", ::geteuid());
  const std::string group = fmt::format("0 {} 1", ::getegid());
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) fail_errno("unshare");
  write_text("/proc/self/setgroups", "deny");
  write_text("/proc/self/uid_map", user);
  write_text("/proc/self/gid_map", group);
} catch (const Error& error) {
  // From unshare, ENOSPC means that the limit on namespaces is reached, and not that a disk is full.
  fail(ErrorCode::kFailed, "this user may not make a user namespace ({}); {}",
       error.error_number() == ENOSPC ? "the host allows no more" : error.what(),
       how_to_allow_user_namespaces());
}

// Picks a free address for a VM's veth, and claims it by adding a route to it. The host's routing table thus
// records which addresses are taken, and the kernel drops a route when its veth is removed.
Address claim_address(Links& host, int link, const std::string& name) {
  constexpr size_t kCount = (size_t{1} << (128 - layout::kVeths.bits)) - 1;
  const size_t start = std::hash<std::string>()(name) % kCount;
  for (size_t step = 0; step < kCount; ++step) {
    const Address address =
        Address::v4(kNextHop.v4_number() + 1 + static_cast<uint32_t>((start + step) % kCount));
    if (host.try_route_to(link, address)) return address;
  }
  fail(ErrorCode::kFailed, "all {} addresses for VMs are in use", kCount);
}

UniqueFd make_device(const char* name, short type) {
  UniqueFd device = open_file("/dev/net/tun", O_RDWR);
  ifreq request{};
  std::strncpy(request.ifr_name, name, IFNAMSIZ - 1);
  request.ifr_flags = static_cast<short>(type | IFF_NO_PI);
  if (::ioctl(device.get(), TUNSETIFF, &request) != 0)
    fail_errno("making a {}", type == IFF_TAP ? "TAP" : "TUN");
  return device;
}

}  // namespace

UniqueFd own_namespace() { return open_file("/proc/self/ns/net", O_RDONLY); }

UniqueFd make_namespace(bool in_user_namespace) {
  if (in_user_namespace) {
    enter_new_user_namespace();
  } else if (::unshare(CLONE_NEWNET) != 0) {
    fail_errno("making a network namespace");
  }
  return own_namespace();
}

void check_is_not_ours(int network_namespace) {
  if (std::filesystem::equivalent(fd_path(network_namespace), "/proc/self/ns/net"))
    fail(ErrorCode::kFailed, "the VM has no network namespace of its own");
}

void enter_namespace(int network_namespace) {
  if (::setns(network_namespace, CLONE_NEWNET) != 0) enter_namespace_and_its_owner(network_namespace);
}

void enter_namespace_and_its_owner(int network_namespace) {
  const UniqueFd owner(::ioctl(network_namespace, NS_GET_USERNS));
  if (!owner || ::setns(owner.get(), CLONE_NEWUSER) != 0 || ::setns(network_namespace, CLONE_NEWNET) != 0)
    fail_errno("entering the VM's network namespace");
}

// The TAP has no offloads, because a guest that was booted without a TAP, or is restored without one, could
// not have them.
UniqueFd make_tap() { return make_device(layout::kTap, IFF_TAP); }

void become_gateway(Links& links) {
  set_sysctl("ipv6/conf/all/disable_ipv6", 1);
  set_sysctl("ipv4/ip_forward", 1);
  // All namespaces share one table of neighbours, which a guest could fill by sending ARP requests from many
  // addresses. So only requests from the TAP's own subnet are answered.
  set_sysctl(Path("ipv4/conf") / layout::kTap / "arp_ignore", kAnswerOnlyOwnSubnet);
  const int tap = links.index_of(layout::kTap);
  links.set_mac(tap, layout::kGatewayMac);
  links.add_address(tap, layout::kGateway, layout::kGuestLink.bits - 96);
  links.bring_up(tap);
}

UniqueFd make_link_tun(Links& links, const std::vector<std::string>& addresses, bool has_uplink) {
  UniqueFd device = make_device(layout::kLinkTun, IFF_TUN);
  // The guest's SYNs come back through the TUN, although the route to the guest is the TAP.
  for (const char* name : {"all", layout::kLinkTun}) set_sysctl(Path("ipv4/conf") / name / "rp_filter", 0);
  const int tun = links.index_of(layout::kLinkTun);
  // The filter redirects a packet to the address of the device on which it came.
  links.add_address(tun, layout::kGateway, 32);
  links.bring_up(tun);
  for (const std::string& address : addresses) links.try_route_to(tun, Address::parse(address).value());
  // A packet that has no route never comes to the filter, which refuses it at once and logs it.
  if (!has_uplink) links.add_default_route(tun, kNextHop);
  return device;
}

void connect_by_veth(Links& links, int host_namespace, const std::string& name) {
  links.add_veth(layout::kUplink, kUplinkMac, name, kHostMac, host_namespace);
  const int ours = links.index_of(layout::kUplink);
  links.bring_up(ours);

  enter_namespace(host_namespace);
  Links host;
  const int theirs = host.index_of(name);
  set_sysctl(Path("ipv6/conf") / name / "disable_ipv6", 1);
  set_sysctl(Path("ipv4/conf") / name / "forwarding", 1);
  host.bring_up(theirs);
  const Address address = claim_address(host, theirs, name);
  host.add_neighbour(theirs, address, kUplinkMac);

  links.add_address(ours, address, 32);
  links.add_neighbour(ours, kNextHop, kHostMac);
  links.add_default_route(ours, kNextHop);
}

void await_uplink(Links& links) {
  for (const Deadline deadline = Deadline::after(kUplinkTimeout); !links.has_default_route();) {
    if (deadline.passed()) fail(ErrorCode::kFailed, "the uplink did not come up");
    std::this_thread::sleep_for(Milliseconds(1));
  }
}

}  // namespace aenv::net
