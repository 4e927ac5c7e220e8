#include "guest/init/link_jobs.h"

#include <algorithm>
#include <csignal>
#include <list>

#include "base/error.h"
#include "base/units.h"
#include "net/layout.h"
#include "net/link_stream.h"
#include "net/tcp.h"

namespace aenv::guest {
namespace {

constexpr std::chrono::seconds kOwnPortTimeout{30};
constexpr std::array kOwnAddresses{net::layout::kLoopback,
                                   net::Address({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}),
                                   net::layout::kGuest};

void relay_tcp(uint16_t port) {
  UniqueFd server;
  try {
    server = connect_within_guest(port);
  } catch (const Error& error) {
    throw error.with_code(error.error_number() == ECONNREFUSED ? ErrorCode::kNotFound : ErrorCode::kFailed);
  }
  // This job is killed if the client resets its connection, and the server should then see a reset too.
  net::reset_on_close(server.get());
  write_all(STDOUT_FILENO, as_bytes(std::string(1, static_cast<char>(net::StreamForm::kFramed))), "stdout");
  if (!net::relay({STDIN_FILENO, server.get()}, {server.get(), STDOUT_FILENO, net::Framing::kAdd}, true))
    fail(ErrorCode::kFailed, "the connection to port {} was cut off", port);
  net::reset_on_close(server.get(), false);
}

// Gives each of the other guest's clients a socket here, as a NAT would.
class UdpRelay {
 public:
  // Returns false once stdin has ended.
  bool step() {
    std::vector<pollfd> fds{{STDIN_FILENO, POLLIN, 0}};
    for (const UdpClient& client : clients_) fds.push_back({client.socket.get(), POLLIN, 0});
    poll_until(fds, Deadline::never());
    size_t index = 0;
    clients_.remove_if(
        [&](const UdpClient& client) { return fds[++index].revents != 0 && !receive(client); });
    return fds[0].revents == 0 || read_requests();
  }

 private:
  struct UdpClient {
    uint16_t port;
    uint16_t server_port;
    UniqueFd socket;
  };

  static void answer(const net::LinkDatagram& datagram) {
    write_all(STDOUT_FILENO, as_bytes(encode_datagram(datagram)), "stdout");
  }

  // Returns false if the server has gone.
  bool receive(const UdpClient& client) {
    const ssize_t count = ::read(client.socket.get(), buffer_.data(), buffer_.size());
    const bool refused = count < 0;
    if (refused && (errno == EAGAIN || errno == EINTR)) return true;
    answer({client.port,
            client.server_port,
            refused,
            {buffer_.data(), refused ? 0 : static_cast<size_t>(count)}});
    return !refused;
  }

  bool read_requests() {
    const size_t count = read_some(STDIN_FILENO, as_mutable_bytes(buffer_), "stdin");
    requests_.append(buffer_, 0, count);
    std::string_view rest = requests_;
    while (const auto request = net::take_datagram(rest)) send(*request);
    requests_.erase(0, requests_.size() - rest.size());
    return count > 0;
  }

  void send(const net::LinkDatagram& request) {
    const auto known = std::find_if(clients_.begin(), clients_.end(), [&](const UdpClient& client) {
      return client.port == request.client_port && client.server_port == request.server_port;
    });
    if (known != clients_.end()) {
      clients_.splice(clients_.begin(), clients_, known);
      if (try_send(known->socket.get(), request.data)) return;
      clients_.erase(known);
    }
    for (const net::Address& address : kOwnAddresses) {
      UniqueFd socket = net::try_connect_udp({address, request.server_port});
      if (!socket || !try_send(socket.get(), request.data)) continue;
      if (clients_.size() == net::kMaxUdpClients) clients_.pop_back();
      return clients_.push_front({request.client_port, request.server_port, std::move(socket)});
    }
    answer({request.client_port, request.server_port, true});
  }

  // Returns false if nothing listens. Within one kernel, that is known by the time that `send` returns.
  static bool try_send(int socket, std::string_view data) {
    int error = ::send(socket, data.data(), data.size(), 0) < 0 ? errno : 0;
    socklen_t length = sizeof error;
    if (error == 0) ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
    return error == 0 || error == EAGAIN || error == ENOBUFS;
  }

  std::list<UdpClient> clients_;  // the one that sent last comes first
  std::string buffer_ = std::string(net::kMaxUdpDataBytes, '\0');
  std::string requests_;
};

}  // namespace

void run_link_job(const std::vector<std::string>& words) {
  std::signal(SIGPIPE, SIG_IGN);
  if (words.size() == 3 && words[1] == "tcp")
    return relay_tcp(static_cast<uint16_t>(parse_count(words[2], 0, UINT16_MAX)));
  if (words.size() != 2 || words[1] != "udp")
    fail(ErrorCode::kUsage, "this guest's agent has no such job for links; start it again with --cold");
  for (UdpRelay relay; relay.step();) {
  }
}

UniqueFd connect_within_guest(uint16_t port) {
  std::optional<Error> first_error;
  for (const net::Address& address : kOwnAddresses) {
    try {
      return net::connect_tcp({address, port}, Deadline::after(kOwnPortTimeout));
    } catch (const Error& error) {
      if (!first_error) first_error = error;
    }
  }
  throw Error(first_error.value());
}

}  // namespace aenv::guest
