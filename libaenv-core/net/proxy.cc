#include "net/proxy.h"

#include "base/error.h"
#include "base/socket.h"
#include "net/links.h"
#include "net/resolver.h"
#include "net/tcp.h"

namespace aenv::net {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;

constexpr auto kGreetingTimeout = 20s;
// The wait for the guest's first bytes on a connection whose protocol may have the server speak first.
constexpr auto kBriefGreetingTimeout = 100ms;
constexpr auto kConnectTimeout = 30s;
// The time limit for connecting to one address when there are more addresses to try.
constexpr auto kFirstChoiceTimeout = 3s;
constexpr auto kRefusalTimeout = 2s;
constexpr size_t kMaxGreetingBytes = 64 * kKiB;
constexpr std::string_view kAccessDeniedAlert = "\x15\x03\x03\x00\x02\x02\x31"sv;
constexpr std::string_view kGuestPeer = "the guest";

// Reads until the guest has named a server or the deadline passes, and appends what it read to `bytes`.
Greeting await_greeting(int guest, std::string& bytes, Deadline deadline) {
  std::array<std::byte, 4 * kKiB> buffer{};
  while (bytes.size() < kMaxGreetingBytes && wait_readable(guest, deadline)) {
    const size_t count = read_some(guest, buffer, kGuestPeer, deadline);
    if (count == 0) break;
    bytes += as_text(std::span(buffer).first(count));
    if (const auto greeting = read_greeting(bytes)) return *greeting;
  }
  return {};
}

// The destinations that the policy permits for this connection, in the order to try them.
std::vector<Destination> destinations_for(const PolicyEvaluator& evaluator, const Endpoint& chosen,
                                          const std::string& name) {
  if (evaluator.denies_name(name, chosen.port)) return {};
  Links host;
  if (const Destination direct{chosen, host.is_own(chosen.address)}; evaluator.permits(direct))
    return {direct};
  if (!evaluator.allows_name(name, chosen.port)) return {};
  std::vector<Destination> destinations;
  for (const Address& address : addresses_of(name)) {
    Destination destination{{address, chosen.port}, host.is_own(address), name};
    if (!evaluator.permits(destination)) continue;
    destinations.insert(address == chosen.address ? destinations.begin() : destinations.end(),
                        std::move(destination));
  }
  return destinations;
}

// Refuses a connection with an HTTP 403 or a TLS alert where the guest speaks one of those, so that its user
// sees why.
void refuse(int guest, const Greeting& greeting, const Endpoint& chosen) {
  if (greeting.protocol == Greeting::Protocol::kOther) return reset_on_close(guest);
  const std::string text = fmt::format("This VM's network policy does not allow {}.\n",
                                       greeting.name.empty() ? chosen.text() : greeting.name);
  const std::string page = fmt::format(
      "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: "
      "close\r\n\r\n{}",
      text.size(), text);
  const Deadline deadline = Deadline::after(kRefusalTimeout);
  send_all(guest, as_bytes(greeting.protocol == Greeting::Protocol::kTls ? kAccessDeniedAlert : page),
           kGuestPeer, deadline);
  shutdown_and_drain(guest, deadline);
}

const char* name_of(Greeting::Protocol protocol) {
  return protocol == Greeting::Protocol::kHttp  ? "http"
         : protocol == Greeting::Protocol::kTls ? "tls"
                                                : "tcp";
}

// Ends a connection with a reset, and wakes whoever waits on it.
void abort_connection(int socket) {
  const sockaddr nowhere{AF_UNSPEC, {}};
  if (::connect(socket, &nowhere, sizeof nowhere) != 0) ::shutdown(socket, SHUT_RDWR);
}

bool still_permits(const PolicyEvaluator& evaluator, const Destination& destination,
                   std::string_view claimed_name) {
  return evaluator.permits(destination) && !evaluator.denies_name(claimed_name, destination.endpoint.port);
}

}  // namespace

std::shared_ptr<const PolicyEvaluator> Proxy::evaluator() const {
  const std::lock_guard lock(mutex_);
  return evaluator_;
}

void Proxy::set_evaluator(std::shared_ptr<const PolicyEvaluator> evaluator) {
  const std::lock_guard lock(mutex_);
  evaluator_ = std::move(evaluator);
  for (const Connection& connection : connections_) {
    if (still_permits(*evaluator_, connection.destination, connection.claimed_name)) continue;
    log_.add({"tcp", connection.destination.endpoint, connection.claimed_name});
    abort_connection(connection.guest);
    abort_connection(connection.server);
  }
}

// Finds out which name a connection is for. On ports 80 and 443 one address serves many names, so the
// connection itself must give the name. On other ports, the guest's recent DNS lookups are used if it gives
// none.
Greeting Proxy::identify(int guest, const Endpoint& chosen, std::string& first_bytes) const {
  const auto rules = evaluator();
  const bool web = is_web_port(chosen.port);
  const std::string looked_up = web ? "" : lookups_.name_of(chosen, *rules);
  const bool needs_name = web || (looked_up.empty() && !rules->permits({chosen}));
  Greeting greeting = await_greeting(guest, first_bytes,
                                     Deadline::after(needs_name ? kGreetingTimeout : kBriefGreetingTimeout));
  if (greeting.name.empty()) greeting.name = looked_up;
  return greeting;
}

void Proxy::serve(UniqueFd guest) try {
  tune_for_relay(guest.get());
  const Endpoint chosen = original_destination(guest.get());
  std::string first_bytes;
  Greeting greeting;
  std::vector<Destination> destinations;
  if (chosen.address != layout::kGateway) {
    greeting = identify(guest.get(), chosen, first_bytes);
    destinations = destinations_for(*evaluator(), chosen, greeting.name);
  } else if (const Destination host{{layout::kLoopback, chosen.port}, true}; evaluator()->permits(host)) {
    destinations = {host};
  }
  if (destinations.empty()) {
    log_.add({name_of(greeting.protocol), chosen, greeting.name});
    return refuse(guest.get(), greeting, chosen);
  }
  for (const Destination& destination : destinations) {
    const bool last = &destination == &destinations.back();
    UniqueFd server;
    try {
      server =
          connect_tcp(destination.endpoint, Deadline::after(last ? kConnectTimeout : kFirstChoiceTimeout));
    } catch (const Error&) {
      if (last) throw;
      continue;
    }
    return relay_connection({destination, greeting.name, guest.get(), server.get()}, first_bytes);
  }
} catch (const Error&) {
  reset_on_close(guest.get());
}

void Proxy::relay_connection(const Connection& connection, std::string_view first_bytes) {
  std::unique_lock lock(mutex_);
  // The policy may have changed while we were connecting.
  if (!still_permits(*evaluator_, connection.destination, connection.claimed_name))
    return reset_on_close(connection.guest);
  const auto entry = connections_.insert(connections_.end(), connection);
  lock.unlock();
  const ScopeExit forget([&] {
    lock.lock();
    connections_.erase(entry);
  });
  send_all(connection.server, as_bytes(first_bytes), "a server", Deadline::after(kConnectTimeout));
  if (!relay({connection.guest, connection.server}, {connection.server, connection.guest}, true)) {
    reset_on_close(connection.guest);
    reset_on_close(connection.server);
  }
}

}  // namespace aenv::net
