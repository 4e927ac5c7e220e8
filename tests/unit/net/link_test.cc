// The parts of links between VMs that need no guest.

#include <sys/socket.h>

#include <future>
#include <random>
#include <set>

#include "base/socket.h"
#include "base/text.h"
#include "net/denials.h"
#include "net/layout.h"
#include "net/link_address.h"
#include "net/link_stream.h"
#include "net/packet.h"
#include "net/tcp.h"
#include "net/tunnel.h"
#include "unit/support.h"

namespace aenv::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Endpoint kLinkClient{layout::kGuest, 40000};
const Endpoint kLinkServer{Address::v4(0x0ad58001), 53};

std::string noise(std::mt19937& random, size_t size_bytes) {
  std::string bytes(size_bytes, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// Snapshots hold these addresses, so they may never change.
TEST(LinkAddresses, FollowFromTheNameAlone) {
  EXPECT_EQ(hosts_lines(assign_link_addresses({"db"})), "10.213.223.130\tdb\n");
  EXPECT_EQ(hosts_lines(assign_link_addresses({"cache", "DB"})),
            "10.213.133.240\tcache\n10.213.223.130\tdb\n");
}

TEST(LinkAddresses, AreDistinctWhateverTheOrder) {
  std::vector<std::string> names;
  for (int number = 0; number < 2000; ++number) names.push_back(fmt::format("db{}", number));
  const std::vector<LinkAddress> links = assign_link_addresses(names);
  const std::vector<LinkAddress> reversed = assign_link_addresses({names.rbegin(), names.rend()});
  std::set<Address> seen;
  for (size_t i = 0; i < links.size(); ++i) {
    const Address& address = links[i].address;
    EXPECT_TRUE(seen.insert(address).second);
    EXPECT_EQ(address, reversed[links.size() - 1 - i].address);
    EXPECT_TRUE(Cidr::parse("10.213.128.0/17")->contains(address));
    EXPECT_NE(address.bytes().back() % 255, 0);
  }
}

// The fragments of a packet that has a header of 20 bytes. Their checksums are stale.
std::vector<std::string> fragments_of(const std::string& packet, size_t piece_bytes) {
  std::vector<std::string> fragments;
  for (size_t at = 0; at < packet.size() - 20; at += piece_bytes) {
    std::string& fragment =
        fragments.emplace_back(packet.substr(0, 20) + packet.substr(20 + at, piece_bytes));
    const size_t more = 20 + at + piece_bytes < packet.size() ? 0x2000 : 0;
    store_be(&as_mutable_bytes(fragment)[2], static_cast<uint16_t>(fragment.size()));
    store_be(&as_mutable_bytes(fragment)[6], static_cast<uint16_t>(more | at / 8));
  }
  return fragments;
}

TEST(LinkPackets, ADatagramOfAnySizeIsPutTogetherAgain) {
  std::mt19937 random(1);
  Defragmenter defragmenter;
  for (const size_t size_bytes : {size_t{0}, size_t{1472}, size_t{1473}, size_t{2952}, kMaxUdpDataBytes}) {
    const std::string data = noise(random, size_bytes);
    const std::string sent = udp_packet(kLinkClient, kLinkServer, data);
    std::vector<std::string> wholes;
    for (const std::string& fragment : fragments_of(sent, 1480)) {
      if (const auto whole = defragmenter.add(fragment)) wholes.emplace_back(*whole);
    }
    ASSERT_THAT(wholes, ElementsAre(sent));
    const Packet packet = Packet::parse(wholes[0]).value();
    EXPECT_EQ(packet.kind, Packet::Kind::kUdp);
    EXPECT_EQ(packet.to.text(), kLinkServer.text());
    EXPECT_EQ(packet.data, data);
  }
}

TEST(LinkPackets, FragmentsOfDifferentDatagramsAreNeverJoined) {
  const auto one = fragments_of(udp_packet(kLinkClient, kLinkServer, std::string(4000, 'a')), 1480);
  const auto other = fragments_of(udp_packet(kLinkClient, kLinkServer, std::string(4000, 'b')), 1480);
  Defragmenter defragmenter;
  for (const std::string& fragment : {one[2], one[0], one[2], other[1], other[2]})
    EXPECT_FALSE(defragmenter.add(fragment));
}

TEST(LinkPackets, DamagedPacketsStayWithinTheirBytes) {
  std::mt19937 random(2);
  Defragmenter defragmenter;
  const auto fragments = fragments_of(udp_packet(kLinkClient, kLinkServer, noise(random, 40)), 24);
  int parsed = 0;
  for (size_t round = 0; round < 20'000; ++round) {
    std::string bytes = fragments[round % fragments.size()];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const auto whole = defragmenter.add(bytes);
    const auto packet = whole ? Packet::parse(*whole) : std::nullopt;
    if (!packet) continue;
    ++parsed;
    ASSERT_LT(packet->data.size(), whole->size());
    ASSERT_EQ(Packet::parse(refusal_of(*packet)).value().to.address, packet->from.address);
  }
  EXPECT_GT(parsed, 1000);
}

TEST(LinkStreams, ADatagramIsTakenOnlyOnceItIsWhole) {
  const LinkDatagram first{1, 2, false, "hello"};
  const LinkDatagram second{65535, 4, true, ""};
  const std::string bytes = encode_datagram(first) + encode_datagram(second);
  std::string_view stream = std::string_view(bytes).substr(0, bytes.size() - 1);
  EXPECT_EQ(take_datagram(stream), first);
  EXPECT_FALSE(take_datagram(stream));
  stream = {stream.data(), stream.size() + 1};
  EXPECT_EQ(take_datagram(stream), second);
  EXPECT_TRUE(stream.empty());
}

// Relays `input` as a server's answer, in pieces of random sizes. Returns nothing if it counts as cut off.
std::optional<std::string> relay_answer(std::string_view input, Framing framing, size_t max_piece_bytes) {
  auto server = make_socket_pair();
  auto client = make_socket_pair();
  ::shutdown(client.second.get(), SHUT_WR);
  auto output = std::async([&] { return read_to_end(client.second.get(), "the client", kGiB); });
  auto whole = std::async([&] {
    const UniqueFd near = std::move(client.first);
    return relay({near.get(), server.first.get()}, {server.first.get(), near.get(), framing}, true);
  });
  for (std::mt19937 random(3); !input.empty();) {
    const std::string_view piece = input.substr(0, 1 + random() % max_piece_bytes);
    write_all(server.second.get(), as_bytes(piece), "the server");
    input.remove_prefix(piece.size());
  }
  ::shutdown(server.second.get(), SHUT_WR);
  return whole.get() ? std::optional(output.get()) : std::nullopt;
}

TEST(LinkStreams, FramesTellAnEndFromACut) {
  std::mt19937 random(4);
  for (const size_t size_bytes : {0UL, 1UL, 3000UL, 1'000'000UL}) {
    const std::string data = noise(random, size_bytes);
    const std::string framed = relay_answer(data, Framing::kAdd, 1 + size_bytes / 5).value();
    EXPECT_EQ(relay_answer(framed, Framing::kRemove, 3 + size_bytes / 2000), data);
    EXPECT_FALSE(relay_answer(framed.substr(0, framed.size() - 1), Framing::kRemove, 100'000));
  }
}

TEST(LinkStreams, AFailedTunnelDoesNotLookLikeAnEnd) {
  Tunnel tunnel([](int stream, const std::stop_token&) {
    write_all(stream, as_bytes("half"), "the stream");
    fail(ErrorCode::kFailed, "gone");
  });
  std::array<std::byte, 4> bytes{};
  EXPECT_EQ(read_up_to(tunnel.socket(), bytes, "the tunnel"), 4);
  ASSERT_TRUE(wait_readable(tunnel.socket(), Deadline::after(std::chrono::seconds(60))));
  EXPECT_EQ(::read(tunnel.socket(), bytes.data(), bytes.size()) < 0 ? errno : 0, ECONNRESET);
  EXPECT_STREQ(tunnel.await_end().value().what(), "gone");
}

TEST(Refusals, ReachTheConsoleSparinglyAndAFloodHidesNoLink) {
  const test::Scratch scratch;
  DenialLog log(scratch / "log", scratch / "console");
  for (int number = 0; number < 200; ++number) {
    log.forget_recent();
    log.add({"dns", std::nullopt, fmt::format("n{}.test", number / 2)});
  }
  log.add({"tcp", kLinkServer, "db", "in its VM: {\"\x1b[2J\n"});
  const std::string console = read_file(scratch / "console");
  const std::vector<std::string_view> lines = split(trim(console), '\n');
  ASSERT_EQ(lines.size(), 33);
  EXPECT_EQ(lines[1], "aenv: refused n1.test (dns): the network policy does not allow it");
  EXPECT_THAT(std::string(lines.back()),
              testing::StartsWith("aenv: refused db:53 (tcp): link db: in its VM: "));
  EXPECT_EQ(console.find('\x1b'), std::string::npos);
  const auto last = from_json_text<LoggedDenial>(read_denials(scratch / "log").back(), "the log");
  EXPECT_THAT(last.reason.value(), HasSubstr("link db: in its VM"));
}

}  // namespace
}  // namespace aenv::net
