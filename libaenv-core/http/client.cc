#include "http/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/json.h"
#include "base/text.h"
#include "net/hosts.h"
#include "net/tcp.h"

namespace aenv::http {
namespace {

constexpr size_t kMaxIdleConnections = 32;
constexpr std::chrono::seconds kIdleTimeout{50};

// Sets short TCP keep-alive intervals, so that a server that has vanished is noticed within a quarter of a
// minute, even on a silent stream.
void probe_often(int socket) {
  for (const auto& [option, value] : {std::pair{TCP_KEEPIDLE, 5}, {TCP_KEEPINTVL, 2}, {TCP_KEEPCNT, 4}})
    ::setsockopt(socket, IPPROTO_TCP, option, &value, sizeof value);
}

UniqueFd connect_to(const Url& url, Deadline deadline) {
  const std::vector<net::Endpoint> endpoints = net::look_up(url.host, url.port);
  for (size_t i = 0;; ++i) {
    try {
      return net::connect_tcp(endpoints[i], deadline);
    } catch (const Error&) {
      if (i + 1 == endpoints.size() || deadline.passed()) throw;
    }
  }
}

}  // namespace

std::string Response::message() const {
  constexpr size_t kMaxQuotedBytes = 200;
  const Json json = Json::parse(body, nullptr, false);
  if (json.is_object() && json.contains("message") && json["message"].is_string()) return json["message"];
  return fmt::format("HTTP {} {}", head.status, trim(std::string_view(body).substr(0, kMaxQuotedBytes)));
}

std::string Connection::read_whole_body(size_t max_bytes, Deadline deadline) {
  std::string body;
  for (std::string_view piece; !(piece = reader.read_body(deadline)).empty(); body += piece) {
    if (body.size() + piece.size() > max_bytes)
      fail(ErrorCode::kUpstreamFailed, "the answer of {} is too long", stream->peer());
  }
  return body;
}

Client::Client(Url url, std::optional<Tls> tls, std::string name, Milliseconds connect_timeout)
    : url_(std::move(url)),
      tls_(!url_.secure ? std::nullopt
           : tls        ? std::move(tls)
                        : Tls::client({})),
      name_(std::move(name)),
      connect_timeout_(connect_timeout) {}

std::unique_ptr<Connection> Client::connect(Deadline deadline) const try {
  deadline = std::min(deadline, Deadline::after(connect_timeout_));
  UniqueFd socket = with_context(name_ + " cannot be reached", [&] { return connect_to(url_, deadline); });
  probe_often(socket.get());
  auto stream = Stream::to_server(socket.get(), tls_ ? &*tls_ : nullptr, url_.host, name_, deadline);
  return std::make_unique<Connection>(std::move(socket), std::move(stream));
} catch (const Error& error) {
  if (error.code() == ErrorCode::kUntrustedCertificate) throw;
  throw Error(ErrorCode::kUnreachable, error.what());
}

std::unique_ptr<Connection> Client::take(Deadline deadline) {
  for (std::unique_lock lock(mutex_); !idle_.empty();) {
    std::unique_ptr<Connection> connection = std::move(idle_.back());
    idle_.pop_back();
    // An idle connection that is readable is dropped, since that means that the server has closed it or is
    // about to.
    if (Clock::now() - kIdleTimeout < connection->idle_since &&
        !wait_readable(connection->socket.get(), Deadline::after({})))
      return connection;
  }
  return connect(deadline);
}

void Client::give_back(std::unique_ptr<Connection> connection, const Head& response) {
  if (!response.keep_alive || response.status == 101 || !connection->reader.body_is_over()) return;
  connection->stream->watch(-1);
  connection->stream->check_while_waiting({});
  connection->idle_since = Clock::now();
  const std::lock_guard lock(mutex_);
  if (idle_.size() >= kMaxIdleConnections) idle_.erase(idle_.begin());
  idle_.push_back(std::move(connection));
}

void Client::write(Connection& connection, const Request& request, Deadline deadline,
                   const Prepare& prepare) const {
  if (prepare) prepare(*connection.stream);
  Headers headers = request.headers;
  if (!find_header(headers, "Host")) headers.insert(headers.begin(), {"Host", url_.authority()});
  if (!request.streams && (!request.body.empty() || (request.method != "GET" && request.method != "HEAD")))
    headers.emplace_back("Content-Length", std::to_string(request.body.size()));
  const int left_ms = deadline.poll_timeout_ms();
  connection.stream->write(
      format_head(fmt::format("{} {} HTTP/1.1", request.method, request.target), headers) + request.body,
      left_ms < 0 ? std::nullopt : std::optional(Milliseconds(left_ms)));
}

std::unique_ptr<Connection> Client::begin(const Request& request, Deadline deadline, const Prepare& prepare) {
  std::unique_ptr<Connection> connection = take(deadline);
  write(*connection, request, deadline, prepare);
  return connection;
}

Client::Answer Client::ask(const Request& request, Deadline deadline, const Prepare& prepare) {
  const auto send_on = [&](Connection& connection) {
    write(connection, request, deadline, prepare);
    if (!connection.reader.await_message(deadline))
      fail(ErrorCode::kUpstreamFailed, "{} closed the connection without an answer", name_);
  };
  std::unique_ptr<Connection> connection = take(deadline);
  try {
    send_on(*connection);
  } catch (const Error& error) {
    const bool may_repeat = request.method == "GET" || request.method == "HEAD" ||
                            find_header(request.headers, "Idempotency-Key");
    if (!may_repeat || !connection->idle_since || error.code() != ErrorCode::kUpstreamFailed) throw;
    try {
      connection = connect(deadline);
    } catch (const Error&) {
      throw Error(error);  // not kUnreachable, since the first attempt may have reached the server
    }
    send_on(*connection);
  }
  Head head = connection->reader.read_head(deadline, request.method == "HEAD");
  return {std::move(connection), std::move(head)};
}

Response Client::send(const Request& request, Deadline deadline, size_t max_bytes) {
  Answer answer = ask(request, deadline);
  std::string body = answer.connection->read_whole_body(max_bytes, deadline);
  give_back(std::move(answer.connection), answer.head);
  return {std::move(answer.head), std::move(body)};
}

}  // namespace aenv::http
