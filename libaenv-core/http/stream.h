#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "http/tls.h"

struct ssl_st;

namespace aenv::http {

// Bytes to and from a client or a server, on borrowed descriptors. One thread may read while another writes.
// SIGPIPE must be ignored.
//
// A client that fails is kClientGone, and one that is too slow kClientTooSlow. For a server those are
// kUpstreamFailed and kUpstreamTimeout.
class Stream {
 public:
  static std::unique_ptr<Stream> to_client(int socket, const Tls* tls);
  // With `tls`, performs the handshake, and checks that the certificate is `host`'s. `peer` names the server
  // in errors.
  static std::unique_ptr<Stream> to_server(int socket, const Tls* tls, const std::string& host,
                                           std::string peer, Deadline deadline);
  // A stream to a server that is reached through two pipes.
  static std::unique_ptr<Stream> over_pipes(int read_fd, int write_fd, std::string peer);

  // Returns 0 at the end.
  size_t read(std::span<char> buffer, Deadline deadline);
  // `stall_timeout` limits how long the peer may go without accepting any bytes.
  void write(std::string_view bytes, std::optional<Milliseconds> stall_timeout = std::nullopt);
  // From now on, waits end with kClientGone once this socket has hung up. Pass -1 to watch no socket.
  void watch(int client_socket) { watched_ = client_socket; }
  // From now on, long waits call `check` a few times a second. If it throws, the wait ends with that
  // exception.
  void check_while_waiting(std::function<void()> check) { check_ = std::move(check); }
  // Sends close_notify, which tells a TLS peer that nothing was cut off.
  void send_close_notify();
  [[nodiscard]] int fd() const { return read_fd_; }
  [[nodiscard]] const std::string& peer() const { return peer_; }
  [[nodiscard]] bool is_encrypted() const { return ssl_ != nullptr; }
  // Whether both ends have shown that they know the secret of Tls::mutual.
  [[nodiscard]] bool is_mutual() const { return is_mutual_; }

 private:
  struct Attempt {
    size_t count = 0;
    short awaited = 0;  // the attempt must be repeated after this poll event
  };

  Stream(int read_fd, int write_fd, bool is_client, std::string peer);

  void encrypt(const Tls& tls);
  [[nodiscard]] bool wait(int fd, short events, Deadline deadline) const;
  Attempt attempt(bool reading, char* data, size_t size);
  void await(int fd, short events, Deadline deadline) const;
  [[noreturn]] void lose() const;

  const int read_fd_;
  const int write_fd_;
  const bool is_client_;
  const std::string peer_;
  bool is_mutual_ = false;
  int watched_ = -1;
  std::function<void()> check_;
  // Keeps the reading and the writing thread from using OpenSSL's state at once.
  std::mutex ssl_mutex_;
  std::shared_ptr<ssl_st> ssl_;
};

// Waits for `fd` as poll does. Throws kClientGone if `client_socket` hangs up first.
bool await_unless_gone(int fd, short events, int client_socket, Deadline deadline);

}  // namespace aenv::http
