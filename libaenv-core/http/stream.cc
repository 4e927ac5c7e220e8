#include "http/stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "http/status.h"

namespace aenv::http {

Stream::Stream(int read_fd, int write_fd, bool is_client, std::string peer)
    : read_fd_(read_fd), write_fd_(write_fd), is_client_(is_client), peer_(std::move(peer)) {
  set_nonblocking(read_fd);
  if (write_fd != read_fd) set_nonblocking(write_fd);
}

void Stream::encrypt(const Tls& tls) {
  ssl_.reset(::SSL_new(tls.context()), ::SSL_free);
  if (!ssl_ || ::SSL_set_fd(ssl_.get(), read_fd_) != 1) lose();
  is_mutual_ = tls.is_mutual();
}

std::unique_ptr<Stream> Stream::to_client(int socket, const Tls* tls) {
  std::unique_ptr<Stream> stream(new Stream(socket, socket, true, "the client"));
  if (tls == nullptr) return stream;
  stream->encrypt(*tls);
  ::SSL_set_accept_state(stream->ssl_.get());
  return stream;
}

std::unique_ptr<Stream> Stream::to_server(int socket, const Tls* tls, const std::string& host,
                                          std::string peer, Deadline deadline) {
  std::unique_ptr<Stream> stream(new Stream(socket, socket, false, std::move(peer)));
  if (tls == nullptr) return stream;
  stream->encrypt(*tls);
  SSL* const ssl = stream->ssl_.get();
  if (!tls->is_mutual() && ::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(ssl), host.c_str()) != 1) {
    if (::SSL_set1_host(ssl, host.c_str()) != 1 || SSL_set_tlsext_host_name(ssl, host.c_str()) != 1)
      stream->lose();
  }
  for (;;) {
    ::ERR_clear_error();
    const int result = ::SSL_connect(ssl);
    if (result == 1) return stream;
    const int reason = ::SSL_get_error(ssl, result);
    if (reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE) {
      stream->await(socket, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline);
    } else if (const long verdict = ::SSL_get_verify_result(ssl); verdict != X509_V_OK) {
      fail(ErrorCode::kUntrustedCertificate, "the certificate of {} is not trusted: {}", stream->peer_,
           ::X509_verify_cert_error_string(verdict));
    } else {
      fail(ErrorCode::kUpstreamFailed, "TLS with {} failed: {}", stream->peer_, last_tls_failure());
    }
  }
}

std::unique_ptr<Stream> Stream::over_pipes(int read_fd, int write_fd, std::string peer) {
  return std::unique_ptr<Stream>(new Stream(read_fd, write_fd, false, std::move(peer)));
}

void Stream::lose() const {
  if (is_client_) fail_client_gone();
  if (ssl_ && ::ERR_peek_error() != 0)
    fail(ErrorCode::kUpstreamFailed, "TLS with {} failed: {}", peer_, last_tls_failure());
  fail(ErrorCode::kUpstreamFailed, "the connection to {} was cut off", peer_);
}

bool Stream::wait(int fd, short events, Deadline deadline) const {
  constexpr Milliseconds kCheckInterval{200};
  if (!check_) return await_unless_gone(fd, events, watched_, deadline);
  while (!await_unless_gone(fd, events, watched_, std::min(deadline, Deadline::after(kCheckInterval)))) {
    if (deadline.passed()) return false;
    check_();
  }
  return true;
}

Stream::Attempt Stream::attempt(bool reading, char* data, size_t size) {
  if (!ssl_) {
    const ssize_t count = reading ? ::read(read_fd_, data, size) : ::write(write_fd_, data, size);
    if (count >= 0) return {.count = static_cast<size_t>(count)};
    if (errno != EAGAIN && errno != EINTR) lose();
    return {.awaited = reading ? short{POLLIN} : short{POLLOUT}};
  }
  const std::lock_guard lock(ssl_mutex_);
  ::ERR_clear_error();
  size_t count = 0;
  const int result = reading ? ::SSL_read_ex(ssl_.get(), data, size, &count)
                             : ::SSL_write_ex(ssl_.get(), data, size, &count);
  if (result == 1) return {.count = count};
  const int reason = ::SSL_get_error(ssl_.get(), result);
  if (reason == SSL_ERROR_ZERO_RETURN && reading) return {};
  if (reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE) lose();
  return {.awaited = reason == SSL_ERROR_WANT_READ ? short{POLLIN} : short{POLLOUT}};
}

void Stream::await(int fd, short events, Deadline deadline) const {
  if (wait(fd, events, deadline)) return;
  if (is_client_) fail(ErrorCode::kClientTooSlow, "the client was too slow");
  fail(ErrorCode::kUpstreamTimeout, "{} did not answer in time", peer_);
}

size_t Stream::read(std::span<char> buffer, Deadline deadline) {
  for (;;) {
    const Attempt result = attempt(true, buffer.data(), buffer.size());
    if (result.awaited == 0) return result.count;
    await(read_fd_, result.awaited, deadline);
  }
}

void Stream::write(std::string_view bytes, std::optional<Milliseconds> stall_timeout) {
  while (!bytes.empty()) {
    const Attempt result = attempt(false, const_cast<char*>(bytes.data()), bytes.size());
    bytes.remove_prefix(result.count);
    if (result.awaited == 0) continue;
    // A timeout counts as a lost connection, because part of the message has gone out and an error reply can
    // no longer follow.
    if (!wait(write_fd_, result.awaited, stall_timeout ? Deadline::after(*stall_timeout) : Deadline::never()))
      lose();
  }
}

void Stream::send_close_notify() {
  const std::lock_guard lock(ssl_mutex_);
  if (ssl_) ::SSL_shutdown(ssl_.get());
}

bool await_unless_gone(int fd, short events, int client_socket, Deadline deadline) {
  std::array<pollfd, 2> fds{{{fd, events, 0}, {client_socket, POLLRDHUP, 0}}};
  const bool ready = poll_until(fds, deadline);
  if (fds[1].revents != 0) fail_client_gone();
  return ready;
}

}  // namespace aenv::http
