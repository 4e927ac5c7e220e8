// How much of the host's a guest can take up through its network.

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sched.h>

#include <functional>
#include <future>

#include "base/units.h"
#include "net/denials.h"
#include "net/links.h"
#include "net/namespace.h"
#include "net/nftables.h"
#include "net/ruleset.h"
#include "net/sysctl.h"
#include "net/tcp.h"
#include "unit/support.h"

namespace aenv::net {
namespace {

// Runs `work` on a thread that has a new network namespace. False if there can be none.
bool in_new_namespace(const std::function<void()>& work) {
  const auto enter_and_work = [&] {
    if (::unshare(CLONE_NEWNET) != 0) return false;
    work();
    return true;
  };
  return std::async(std::launch::async, enter_and_work).get();
}

std::string bytes_of(uint64_t number, size_t width) {
  std::string bytes;
  while (width-- > 0) bytes += static_cast<char>(number >> 8 * width);
  return bytes;
}

std::string bytes_of(const Address& address) { return bytes_of(address.v4_number(), 4); }

constexpr uint64_t kGuestMac = 0x060000000002;

std::string frame_to_gateway(uint16_t type, const std::string& payload) {
  return std::string(layout::kGatewayMac.begin(), layout::kGatewayMac.end()) + bytes_of(kGuestMac, 6) +
         bytes_of(type, 2) + payload;
}

std::string arp_request_from(const Address& sender) {
  constexpr uint64_t kRequestForIpv4 = 0x0001'0800'0604'0001;
  return frame_to_gateway(ETH_P_ARP, bytes_of(kRequestForIpv4, 8) + bytes_of(kGuestMac, 6) +
                                         bytes_of(sender) + bytes_of(0, 6) + bytes_of(layout::kGateway));
}

// An empty one, from the guest to the gateway.
std::string datagram(uint16_t from_port, uint16_t to_port) {
  // The start of an IPv4 header for 28 bytes of UDP, with the checksum for these two addresses.
  const std::string header = bytes_of(0x4500'001c'0000'0000, 8) + bytes_of(0x4011'6525, 4) +
                             bytes_of(layout::kGuest) + bytes_of(layout::kGateway);
  return frame_to_gateway(
      ETH_P_IP, header + bytes_of(from_port, 2) + bytes_of(to_port, 2) + bytes_of(8, 2) + bytes_of(0, 2));
}

TEST(GuestLimits, NewConnectionsAreDroppedBeyondTheLimitAndOpenOnesGoOn) {
  if (::access("/dev/net/tun", R_OK | W_OK) != 0) GTEST_SKIP() << "this needs /dev/net/tun";
  constexpr uint16_t kLimit = 50;
  constexpr uint16_t kAttempts = 2 * kLimit;
  constexpr uint16_t kPort = 9000;
  const bool ran = in_new_namespace([&] {
    const UniqueFd tap = make_tap();
    Links links;
    become_gateway(links);
    Nftables().run(connection_limit_ruleset(kLimit));
    const UniqueFd server = bind_udp({layout::kGateway, kPort});
    const auto send_from = [&](uint16_t port) {
      write_all(tap.get(), as_bytes(datagram(port, kPort)), "the TAP");
    };
    const auto next_sender = [&] {
      sockaddr_in sender{};
      socklen_t length = sizeof sender;
      if (wait_readable(server.get(), Deadline::after(std::chrono::seconds(10))))
        ::recvfrom(server.get(), nullptr, 0, 0, reinterpret_cast<sockaddr*>(&sender), &length);
      return ntohs(sender.sin_port);
    };
    for (uint16_t port = 1; port <= kAttempts; ++port) send_from(port);
    for (uint16_t port = 1; port <= kLimit; ++port) ASSERT_EQ(next_sender(), port);
    send_from(7);
    EXPECT_EQ(next_sender(), 7);
  });
  if (!ran) GTEST_SKIP() << "this needs root, with network namespaces";
}

TEST(GuestLimits, OnlyTheGuestsOwnAddressBecomesANeighbour) {
  if (::access("/dev/net/tun", R_OK | W_OK) != 0) GTEST_SKIP() << "this needs /dev/net/tun";
  const bool ran = in_new_namespace([] {
    const UniqueFd tap = make_tap();
    Links links;
    become_gateway(links);
    set_sysctl(Path("ipv4/conf") / layout::kTap / "rp_filter", 0);
    set_sysctl("ipv4/conf/all/rp_filter", 0);
    for (const Address& sender : {Address::v4(0xc0000201), layout::kGuest})
      write_all(tap.get(), as_bytes(arp_request_from(sender)), "the TAP");
    ASSERT_TRUE(wait_readable(tap.get(), Deadline::after(std::chrono::seconds(10))));
    EXPECT_THAT(
        read_file("/proc/thread-self/net/arp"),
        testing::AllOf(testing::HasSubstr("10.213.0.2"), testing::Not(testing::HasSubstr("192.0.2.1"))));
  });
  if (!ran) GTEST_SKIP() << "this needs root, with network namespaces";
}

TEST(GuestLimits, TheLogOfDenialsKeepsOnlyItsEnd) {
  const test::Scratch scratch;
  DenialLog log(scratch / "log");
  const std::string long_name(200, 'a');
  for (int number = 0; number < 8000; ++number) {
    log.forget_recent();
    log.add({"dns", std::nullopt, fmt::format("{}.{}", long_name, number)});
  }
  uint64_t size_bytes = 0;
  for (const std::string& name : list_directory(scratch.path())) size_bytes += size_of(scratch / name);
  EXPECT_LT(size_bytes, kMiB + kKiB);
  EXPECT_THAT(read_denials(scratch / "log").back(), testing::HasSubstr(".7999"));
}

}  // namespace
}  // namespace aenv::net
