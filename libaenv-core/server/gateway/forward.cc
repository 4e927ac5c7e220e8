#include "server/gateway/forward.h"

#include <sys/socket.h>

#include "http/relay.h"
#include "server/common/onward_headers.h"

namespace aenv::gateway {
namespace {

constexpr size_t kMaxKeptBytes = 64 * kKiB;
// How long to keep waiting for an answer from a node that has left the cluster. A node that is stopping
// leaves first, and then finishes its requests.
constexpr std::chrono::seconds kAbsenceGrace{2};
// How long the client may go on sending once the node has finished.
constexpr std::chrono::seconds kLingerTimeout{1};

void copy_headers(http::Exchange& exchange, const http::Head& response) {
  http::Headers headers = http::end_to_end(response.headers);
  if (response.status == 101) http::add_upgrade(headers, response.headers);
  for (auto& [name, value] : headers) {
    if (!server::is_between_members(name)) exchange.add_header(std::move(name), std::move(value));
  }
}

}  // namespace

http::Request onward_request(const Gateway& gateway, const http::Exchange& exchange) {
  const http::Head& head = exchange.head();
  http::Request request{head.method, head.target, http::end_to_end(head.headers)};
  std::erase_if(request.headers, [&](const auto& header) {
    const auto& [name, value] = header;
    return server::is_between_members(name) || http::same_name(name, "X-Forwarded-Proto") ||
           server::carries_key(gateway.credentials, name, value);
  });
  request.headers.insert(request.headers.end(), {{cluster::kCallerHeader,
                                                  gateway.credentials.is_key_of(exchange) ? "key" : "anyone"},
                                                 {cluster::kDomainHeader, gateway.domain},
                                                 {"X-Forwarded-Proto", exchange.scheme()}});
  return request;
}

void deliver(http::Exchange& exchange, const http::Response& response) {
  copy_headers(exchange, response.head);
  exchange.reply_text(response.head.status, "", response.body);
}

Forward::Forward(Gateway& gateway, http::Exchange& exchange, Body body)
    : gateway_(gateway), exchange_(exchange), request_(onward_request(gateway, exchange)) {
  const http::Head& head = exchange.head();
  if (head.upgrade) {
    if (!exchange.body_is_over()) fail(ErrorCode::kUsage, "a request for an upgrade cannot have a body");
    http::add_upgrade(request_.headers, head.headers);
  } else if (body == Body::kJson || exchange.body_is_over() ||
             head.content_length.value_or(UINT64_MAX) <= kMaxKeptBytes) {
    request_.body = exchange.read_whole_body();
  } else {
    request_.streams = true;
    head.content_length ? set_header("Content-Length", std::to_string(*head.content_length))
                        : set_header("Transfer-Encoding", "chunked");
  }
}

void Forward::set_header(const std::string& name, std::string value) {
  std::erase_if(request_.headers, [&](const auto& header) { return http::same_name(header.first, name); });
  request_.headers.emplace_back(name, std::move(value));
}

const http::Head& Forward::ask(const cluster::Member& member) {
  hang_up();
  answered_ = false;
  client_ = gateway_.clients.client_for(member);
  const auto last_seen = std::make_shared<std::atomic<Clock::time_point>>(Clock::now());
  const auto prepare = [&](http::Stream& stream) {
    stream.watch(exchange_.stream().fd());
    stream.check_while_waiting([this, last_seen, name = member.name] {
      if (answered_ || gateway_.view.member(name)) *last_seen = Clock::now();
      if (Clock::now() - last_seen->load() > kAbsenceGrace)
        fail(ErrorCode::kUpstreamTimeout, "node {} has gone", name.text());
    });
  };
  if (!request_.streams) {
    answer_ = client_->ask(request_, Deadline::never(), prepare);
  } else {
    answer_.connection = client_->begin(request_, Deadline::never(), prepare);
    exchange_.invite_body();
    start_upload([this] { http::send_body(exchange_, *answer_.connection->stream); });
    answer_.head = answer_.connection->reader.read_head(Deadline::never(), request_.method == "HEAD");
  }
  answered_ = true;
  return answer_.head;
}

// The upload runs on a separate thread, since a node may respond before it has read the whole request.
void Forward::start_upload(std::function<void()> work) {
  upload_began_ = true;
  upload_ = std::async(std::launch::async, [this, work = std::move(work)] {
    try {
      work();
    } catch (const std::exception& error) {
      // An error with status 502 means that the node stopped reading. It may still respond, so the connection
      // stays open in that case.
      if (http::status_of(as_error(error)) != 502) ::shutdown(answer_.connection->socket.get(), SHUT_RDWR);
      throw;
    }
  });
}

void Forward::hang_up() {
  if (upload_.valid() && upload_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    ::shutdown(answer_.connection->socket.get(), SHUT_RDWR);
    if (upload_.wait_for(kLingerTimeout) != std::future_status::ready)
      ::shutdown(exchange_.stream().fd(), SHUT_RD);
  }
  upload_ = {};
  answer_ = {};
}

void Forward::finish() {
  try {
    if (upload_.valid() && upload_.wait_for(kLingerTimeout) != std::future_status::ready) return;
    if (upload_.valid()) upload_.get();
    client_->give_back(std::move(answer_.connection), answer_.head);
  } catch (const std::exception&) {
    // The node received only part of the request, so the connection cannot be reused.
  }
}

void Forward::tunnel() {
  http::Stream& node = *answer_.connection->stream;
  // Stop watching for the client's hangup, so that the bytes that it sent just before hanging up still reach
  // the node.
  node.watch(-1);
  start_upload([this, &node, early = exchange_.switch_protocols()] {
    node.write(early);
    http::copy_until_end(exchange_.stream(), node, std::nullopt);
    node.send_close_notify();
    ::shutdown(node.fd(), SHUT_WR);
  });
  exchange_.stream().write(answer_.connection->reader.take_surplus());
  http::copy_until_end(node, exchange_.stream(), std::nullopt);
  ::shutdown(exchange_.stream().fd(), SHUT_RD);
}

void Forward::deliver() {
  const http::Head& head = answer_.head;
  http::MessageReader& reader = answer_.connection->reader;
  if (head.status == 101 && !exchange_.head().upgrade)
    fail(ErrorCode::kUpstreamFailed, "the node changed protocols unasked");
  copy_headers(exchange_, head);
  if (head.status == 101) return tunnel();

  // If part of the body has already arrived, send it in the same packet as the head.
  exchange_.begin_reply(head.status, head.content_length,
                        reader.has_input() ? reader.read_body(Deadline::never()) : "");
  for (std::string_view piece; !(piece = reader.read_body(Deadline::never())).empty();)
    exchange_.write(piece);
  exchange_.end_reply();
  finish();
}

http::Response Forward::keep_answer() {
  http::Response response{
      answer_.head, answer_.connection->read_whole_body(kMiB, Deadline::after(exchange_.stall_timeout()))};
  finish();
  hang_up();
  return response;
}

}  // namespace aenv::gateway
