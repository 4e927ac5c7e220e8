#pragma once

#include <functional>

#include "server/common/http_types.h"

// The Connect protocol, with its JSON codec.
namespace aenv::server {

// Puts a stream's messages together, however the bytes are cut up.
class RpcFrames {
 public:
  static constexpr size_t kMaxMessageBytes = 8 * kMiB;

  void add(std::string_view bytes) { bytes_ += bytes; }
  // Returns the next whole message. A message that is too large or compressed is refused as soon as its
  // header is here.
  std::optional<std::string> next();
  [[nodiscard]] bool within_message() const { return !bytes_.empty(); }

 private:
  std::string bytes_;
};

// One call, whether with single messages or streams.
class Rpc {
 public:
  Rpc(Exchange& exchange, bool streams) : exchange_(exchange), streams_(streams) {}

  // Runs `method`, and ends the reply as the protocol demands whatever that throws.
  void serve(const std::function<void()>& method);

  // Reads the request of a call that has only one.
  JsonFields request();
  // Reads the next request of a stream. Empty at the end.
  std::optional<JsonFields> next_request(Deadline deadline);
  void send(const Json& message);

  // The guest's user that the client has chosen, if any.
  [[nodiscard]] std::string user() const;
  [[nodiscard]] std::optional<Milliseconds> timeout() const { return timeout_; }
  [[nodiscard]] Deadline deadline() const { return deadline_; }
  // When to send something if the stream has been silent until then.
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
