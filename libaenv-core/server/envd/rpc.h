#pragma once

#include <functional>

#include "server/common/http_types.h"

// The Connect protocol, with its JSON codec.
namespace aenv::server {

// Reassembles a stream's messages, however the bytes arrive.
class RpcFrames {
 public:
  static constexpr size_t kMaxMessageBytes = 8 * kMiB;

  void add(std::string_view bytes) { bytes_ += bytes; }
  // Returns the next whole message. A message that is too large or compressed is refused as soon as its
  // header has arrived.
  std::optional<std::string> next();
  [[nodiscard]] bool within_message() const { return !bytes_.empty(); }

 private:
  std::string bytes_;
};

// One Connect call, either unary or streaming.
class Rpc {
 public:
  Rpc(Exchange& exchange, bool streams) : exchange_(exchange), streams_(streams) {}

  // Runs `method` and ends the reply. If `method` throws, the error is sent in the protocol's format.
  void serve(const std::function<void()>& method);

  // Reads the request of a call that takes exactly one request message.
  JsonFields request();
  // Reads the next request of a stream. Returns nullopt at the end of the stream.
  std::optional<JsonFields> next_request(Deadline deadline);
  void send(const Json& message);

  // The guest user that the client chose in its Authorization header, or an empty string.
  [[nodiscard]] std::string user() const;
  [[nodiscard]] std::optional<Milliseconds> timeout() const { return timeout_; }
  [[nodiscard]] Deadline deadline() const { return deadline_; }
  // The time at which to send a keepalive, if nothing else is sent from now until then.
  [[nodiscard]] Deadline keepalive_due() const { return Deadline::after(keepalive_interval_); }

 private:
  void read_headers();
  void send_frame(char flags, const Json& message);
  void report(const Error& error);

  Exchange& exchange_;
  const bool streams_;
  RpcFrames frames_;
  std::optional<Milliseconds> timeout_;
  Deadline deadline_ = Deadline::never();
  std::chrono::seconds keepalive_interval_{90};
};

}  // namespace aenv::server
