#include "net/link_connections.h"

#include <algorithm>
#include <thread>

#include "net/link_stream.h"
#include "net/tcp.h"
#include "net/tunnel.h"

namespace aenv::net {
namespace {

// The other VM may have to wake first. A Linux client gives up after a little more than this.
constexpr std::chrono::seconds kServerTimeout{120};
constexpr std::chrono::seconds kHandshakeTimeout{30};

bool goes_to(const Packet& packet, const Endpoint& server) {
  return packet.to.address == server.address && packet.to.port == server.port;
}

// Returns nothing if the tunnel has ended instead.
std::optional<StreamForm> await_server(const Tunnel& tunnel) {
  if (!wait_readable(tunnel.socket(), Deadline::after(kServerTimeout)))
    fail(ErrorCode::kNoAnswer, "its VM does not answer");
  StreamForm form{};
  return ::read(tunnel.socket(), &form, sizeof form) == 1 ? std::optional(form) : std::nullopt;
}

}  // namespace

void LinkConnections::on_syn(const LinkRoute& route, const Packet& syn) {
  const std::lock_guard lock(mutex_);
  for (const Connection& known : newest_first_) {
    if (known.syn.sequence != syn.sequence || known.syn.from.port != syn.from.port ||
        !goes_to(known.syn, syn.to))
      continue;
    // The guest has sent its SYN again.
    if (known.stage != Stage::kOpening) device_->send(syn.bytes);
    return;
  }
  // The guest will send this SYN again, by when there may be room.
  if (newest_first_.size() == kMaxConnections) {
    return device_->report(route.link, syn,
                           fmt::format("this VM's links have {} connections already", kMaxConnections));
  }
  const auto entry = newest_first_.insert(newest_first_.begin(), {std::string(syn.bytes)});
  entry->syn = Packet::parse(entry->syn_bytes).value();
  ScopeExit forget([&] { newest_first_.erase(entry); });
  std::thread([self = shared_from_this(), route, entry] {
    try {
      self->serve(route, *entry);
    } catch (const std::exception& error) {
      self->device_->refuse(route.link, entry->syn, error.what());
    }
    const std::lock_guard erasing(self->mutex_);
    self->newest_first_.erase(entry);
  }).detach();
  forget.dismiss();
}

void LinkConnections::on_accepted(UniqueFd client, const Endpoint& from) try {
  const Endpoint to = original_destination(client.get());
  const std::lock_guard lock(mutex_);
  // If the guest uses one port for connections to several servers, the redirect changes that port. Any tunnel
  // to the right server will do then.
  Connection* chosen = nullptr;
  for (Connection& connection : newest_first_) {
    if (connection.stage != Stage::kAwaitingClient || !goes_to(connection.syn, to)) continue;
    if (chosen == nullptr || connection.syn.from.port == from.port) chosen = &connection;
  }
  if (chosen == nullptr) return reset_on_close(client.get());
  chosen->client = std::move(client);
  chosen->stage = Stage::kRelaying;
  accepted_.notify_all();
} catch (const Error&) {
  // Connection tracking has forgotten the connection, so the guest has reset it.
}

void LinkConnections::serve(const LinkRoute& route, Connection& connection) {
  Tunnel tunnel([target = route.target, port = connection.syn.to.port](
                    int stream, const std::stop_token& stop) { target->carry_tcp(port, stream, stop); });
  const std::optional<StreamForm> form = await_server(tunnel);
  if (!form) throw tunnel.await_end().value_or(Error(ErrorCode::kFailed, "its VM gave no answer"));
  UniqueFd client = await_client(connection);
  if (!client) return;
  tune_for_relay(client.get());
  const bool framed = *form == StreamForm::kFramed;
  if (relay({client.get(), tunnel.socket()},
            {tunnel.socket(), client.get(), framed ? Framing::kRemove : Framing::kNone}, true)) {
    // The tunnel may still be passing on what the client sent last.
    client.reset();
  } else {
    reset_on_close(client.get());
    tunnel.abort();
  }
  if (const auto error = tunnel.await_end(); error && error->code() != ErrorCode::kDisconnected)
    device_->report(route.link, connection.syn, error->what());
}

// The result is empty if the guest has stopped trying to connect.
UniqueFd LinkConnections::await_client(Connection& connection) {
  std::unique_lock lock(mutex_);
  connection.stage = Stage::kAwaitingClient;
  device_->send(connection.syn_bytes);
  accepted_.wait_for(lock, kHandshakeTimeout, [&] { return connection.stage == Stage::kRelaying; });
  connection.stage = Stage::kRelaying;
  return std::move(connection.client);
}

}  // namespace aenv::net
