#pragma once

#include <optional>
#include <string>
#include <string_view>

// What passes between the supervisor of a VM that has a link, and the agent of the VM that the link leads to.
// Snapshots keep their agents, so none of it can change.
namespace aenv::net {

// A TCP connection has a stream of its own. Once the server has accepted the connection, the stream's first
// byte says what form the server's bytes will take. The client's bytes always travel as they are.
enum class StreamForm : char {
  kFramed = 'F',  // in the frames of net::Framing, so the server can end its half alone
  kPlain = 'P',   // as they are; only for agents that are older than links
};

// All of a link's UDP shares one stream, which carries these in both directions.
struct LinkDatagram {
  uint16_t client_port = 0;
  uint16_t server_port = 0;
  bool refused = false;  // in an answer, this says that nothing listens on the server's port
  std::string_view data;

  bool operator==(const LinkDatagram&) const = default;
};
constexpr size_t kMaxUdpDataBytes = 65507;
// Each end remembers this many pairs of ports. Beyond that it forgets the pair that has been silent longest.
constexpr size_t kMaxUdpClients = 512;

std::string encode_datagram(const LinkDatagram& datagram);
// Takes a datagram off the front of `stream`, into which its data points. Returns nothing, and takes nothing,
// if only a part of it is there.
std::optional<LinkDatagram> take_datagram(std::string_view& stream);

}  // namespace aenv::net
