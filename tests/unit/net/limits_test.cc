// How much of the host's a guest can take up through its network.

#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <cstring>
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

// Then the filter takes what this namespace sends to itself for the guest's packets.
void make_loopback_the_tap() {
  ifreq request{};
  std::strncpy(request.ifr_name, "lo", IFNAMSIZ - 1);
  std::strncpy(request.ifr_newname, layout::kTap, IFNAMSIZ - 1);
  ASSERT_EQ(::ioctl(UniqueFd(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get(), SIOCSIFNAME, &request),
            0);
  Links links;
  links.bring_up(links.index_of(layout::kTap));
}

std::string arp_request_from(const Address& sender) {
  std::string frame("\xff\xff\xff\xff\xff\xff\6\0\0\0\0\2\x08\x06\0\1\x08\0\6\4\0\1\6\0\0\0\0\2", 28);
  frame.resize(42);
  store_be(as_mutable_bytes(frame).subspan(28).data(), sender.v4_number());
  store_be(as_mutable_bytes(frame).subspan(38).data(), layout::kGateway.v4_number());
  return frame;
}

TEST(GuestLimits, NewConnectionsAreDroppedBeyondTheLimitAndOpenOnesGoOn) {
  constexpr uint32_t kLimit = 50;
  constexpr uint16_t kPort = 9000;
  const bool ran = in_new_namespace([] {
    make_loopback_the_tap();
    Nftables().run(connection_limit_ruleset(kLimit));
    const UniqueFd server = bind_udp({Address::v4(0), kPort});
    const UniqueFd client = bind_udp({layout::kLoopback, 0});
    // Each address is another connection.
    const auto send = [&](uint32_t number) {
      const sockaddr_in to{AF_INET, htons(kPort), {htonl(layout::kLoopback.v4_number() + number)}, {}};
      ::sendto(client.get(), &number, sizeof number, 0, reinterpret_cast<const sockaddr*>(&to), sizeof to);
    };
    for (uint32_t number = 0; number < 2 * kLimit; ++number) send(number);
    const auto receive = [&] {
      uint32_t number = UINT32_MAX;
      if (wait_readable(server.get(), Deadline::after(std::chrono::seconds(10))))
        ::recv(server.get(), &number, sizeof number, 0);
      return number;
    };
    for (uint32_t number = 0; number < kLimit; ++number) ASSERT_EQ(receive(), number);
    send(7);
    EXPECT_EQ(receive(), 7);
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
