#pragma once

#include "base/fd.h"
#include "net/address.h"

// IP sockets. Listeners and connections made here do not block.
namespace aenv::net {

// With port 0, the kernel chooses a free port.
UniqueFd listen_tcp(const Endpoint& endpoint);
UniqueFd bind_udp(const Endpoint& endpoint);
Endpoint local_endpoint(int socket);
// Like accept_client. It also gives the client's endpoint, even if the client has reset the connection.
UniqueFd accept_tcp(int listener, Endpoint& client);
// Where a connection was going before the packet filter redirected it to us.
Endpoint original_destination(int socket);
UniqueFd connect_tcp(const Endpoint& endpoint, Deadline deadline);
// The result is empty if there is no route to the endpoint.
UniqueFd try_connect_udp(const Endpoint& endpoint);

// Sets TCP_NODELAY and SO_KEEPALIVE, so that small writes go at once and a peer that has vanished is noticed.
void tune_for_relay(int socket);
// Makes closing the socket reset the connection, so that its peer does not take a failure for a normal end of
// the stream.
void reset_on_close(int socket, bool reset = true);

// Shuts down our side of a connection, then reads and discards input until the peer closes. Closing with
// input unread would reset the connection, and might lose what we sent last.
void shutdown_and_drain(int socket, Deadline deadline);

// Frames let a stream be ended within a channel that stays open, and tell its end from its being cut off.
// Each has a big-endian length of 32 bits, and the last one is empty.
enum class Framing { kNone, kAdd, kRemove };

// One direction of a relay.
struct Flow {
  int from;
  int to;
  Framing framing = Framing::kNone;
};
// Copies both ways, and passes the end of each stream on. Returns when `answers` has ended and, if
// `until_both_end`, `requests` too. Returns false if either was cut off. SIGPIPE must be blocked or ignored.
bool relay(Flow requests, Flow answers, bool until_both_end);

}  // namespace aenv::net
