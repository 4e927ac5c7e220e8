#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/address.h"

// The few kinds of IPv4 packet that links read and write.
namespace aenv::net {

constexpr size_t kMaxPacketBytes = 65535;

// A packet from a guest. It points into the bytes that it was parsed from.
struct Packet {
  enum class Kind { kOther, kTcpSyn, kUdp, kEchoRequest };

  // Returns nothing for a packet that is not IPv4, or is cut short. A fragment is kOther.
  static std::optional<Packet> parse(std::string_view bytes);

  Kind kind = Kind::kOther;
  Endpoint from;
  Endpoint to;
  uint32_t sequence = 0;  // of a SYN
  std::string_view bytes;
  std::string_view data;  // what follows the UDP header, or the type, code and checksum of ICMP
};

// Puts packets together from fragments that come in order, with none of another packet between them. That is
// how the kernel passes on a packet which it has reassembled for its filter.
class Defragmenter {
 public:
  // Returns the packet if it is now whole. The result is valid until the next call, or as long as `bytes`.
  std::optional<std::string_view> add(std::string_view bytes);

 private:
  std::string packet_;
};

// `data` has at most kMaxUdpDataBytes.
std::string udp_packet(const Endpoint& from, const Endpoint& to, std::string_view data);
std::string echo_reply_to(const Packet& request);
// What makes the sender's call fail at once: a TCP reset, or an ICMP error.
std::string refusal_of(const Packet& packet);

}  // namespace aenv::net
