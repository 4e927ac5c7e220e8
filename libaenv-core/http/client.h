#pragma once

#include "base/json_fwd.h"
#include "http/message.h"
#include "http/status.h"
#include "http/url.h"

// An HTTP/1.1 client for our own servers and etcd, with streams and upgrades. It uses no proxy and follows no
// redirect. A server that fails is kUpstreamFailed, and one that is too slow kUpstreamTimeout. SIGPIPE must
// be ignored.
namespace aenv::http {

struct Request {
  std::string method = "GET";
  std::string target;
  Headers headers;  // Host is added if it is missing
  std::string body;
  // If set, the caller sends the body itself or switches protocols, and supplies the headers needed for that.
  bool streams = false;
};

struct Response {
  Head head;
  std::string body;

  [[nodiscard]] bool ok() const { return head.status >= 200 && head.status < 300; }
  // Returns the "message" field of a JSON error body, or else the status and the start of the body.
  [[nodiscard]] std::string message() const;
};

struct Connection {
  Connection(UniqueFd connected, std::unique_ptr<Stream> opened)
      : socket(std::move(connected)),
        stream(std::move(opened)),
        reader(*stream, MessageReader::Kind::kResponses) {}

  // Reads all that is left of the response's body. More than `max_bytes` is kUpstreamFailed.
  std::string read_whole_body(size_t max_bytes, Deadline deadline);

  const UniqueFd socket;
  const std::unique_ptr<Stream> stream;
  MessageReader reader;
  std::optional<Clock::time_point> idle_since;  // set once the connection has served a request
};

// Keeps connections to one server. Thread-safe.
class Client {
 public:
  static constexpr size_t kMaxBodyBytes = 64 * kMiB;
  // Prepares a connection's stream for one request.
  using Prepare = std::function<void(Stream&)>;

  struct Answer {
    std::unique_ptr<Connection> connection;
    Head head;
  };

  // Without `tls`, an https server is checked against the system's authorities. `name` names the server in
  // errors.
  Client(Url url, std::optional<Tls> tls, std::string name,
         Milliseconds connect_timeout = std::chrono::seconds(10));

  [[nodiscard]] const Url& url() const { return url_; }

  Response send(const Request& request, Deadline deadline, size_t max_bytes = kMaxBodyBytes);
  // Like `send`, but returns once the response's head has come. If a kept connection turns out closed, a GET,
  // a HEAD or a request with an Idempotency-Key is sent again on a new connection.
  Answer ask(const Request& request, Deadline deadline, const Prepare& prepare = {});
  // Like `ask`, but returns once it has sent what `request` holds.
  std::unique_ptr<Connection> begin(const Request& request, Deadline deadline, const Prepare& prepare = {});
  // Keeps the connection for another request, if the response allows that and has been read to its end.
  void give_back(std::unique_ptr<Connection> connection, const Head& response);

 private:
  std::unique_ptr<Connection> take(Deadline deadline);
  [[nodiscard]] std::unique_ptr<Connection> connect(Deadline deadline) const;
  void write(Connection& connection, const Request& request, Deadline deadline, const Prepare& prepare) const;

  const Url url_;
  const std::optional<Tls> tls_;
  const std::string name_;
  const Milliseconds connect_timeout_;
  // Keeps two requests from taking the same idle connection.
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;  // newest last
};

}  // namespace aenv::http
