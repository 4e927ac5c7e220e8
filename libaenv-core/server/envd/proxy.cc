#include "server/envd/proxy.h"

#include <sys/socket.h>

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "http/relay.h"
#include "server/common/destination.h"
#include "server/common/onward_headers.h"
#include "server/envd/guest_job.h"

namespace aenv::server {
namespace {

constexpr std::string_view kVariablesHeader = "X-Aenv-Variables";
// How long one direction may go on once the other has ended.
constexpr std::chrono::seconds kLingerTimeout{1};

// Whether the header is internal to the cluster. Only a gateway's connection carries internal headers. On any
// other connection, a header with such a name belongs to the client and the guest, and is passed on.
bool is_for_members(const Exchange& exchange, std::string_view header) {
  return exchange.stream().is_mutual() && is_between_members(header);
}

http::Headers request_headers(const Node& node, const Sandbox& sandbox, uint16_t port,
                              const Exchange& exchange) {
  const http::Head& head = exchange.head();
  http::Headers headers = http::end_to_end(head.headers);
  std::erase_if(headers, [&](const auto& header) {
    const std::string name = to_lower(header.first);
    return name == "host" || name.starts_with("e2b-") || name.starts_with("x-agentenv-") ||
           is_for_members(exchange, name) || name.starts_with("x-forwarded-") ||
           http::same_name(name, kVariablesHeader) || carries_key(node.credentials, name, header.second) ||
           (name == "x-access-token" &&
            carries_secret(header.second, node.credentials.token(Credentials::Purpose::kEnvd, sandbox.id())));
  });
  const std::string host = exchange.header("Host").value_or("localhost");
  std::string shown = sandbox.profile.masked_host.empty() ? host : sandbox.profile.masked_host;
  constexpr std::string_view kPort = "${PORT}";
  if (const size_t at = shown.find(kPort); at != std::string::npos)
    shown.replace(at, kPort.size(), std::to_string(port));
  headers.insert(headers.begin(), {"Host", shown});
  headers.insert(headers.end(), {{"X-Forwarded-Host", host}, {"X-Forwarded-Proto", exchange.scheme()}});
  // The code interpreter's Jupyter kernels started before the sandbox was given its variables, so each
  // /execute request carries the variables in a header.
  if (port == kInterpreterPort && exchange.path() == "/execute" && !sandbox.profile.variables.empty())
    headers.emplace_back(kVariablesHeader, to_base64(dump_json(sandbox.profile.variables)));

  if (head.content_length) headers.emplace_back("Content-Length", std::to_string(*head.content_length));
  if (!head.content_length && !exchange.body_is_over()) headers.emplace_back("Transfer-Encoding", "chunked");
  if (head.upgrade) {
    http::add_upgrade(headers, head.headers);
  } else {
    headers.emplace_back("Connection", "close");
  }
  return headers;
}

// Sends the client's bytes to the guest on a separate thread, since the guest's server may respond before it
// has read the whole request.
class Uploader {
 public:
  Uploader(Exchange& exchange, GuestJob& job, std::function<void()> work)
      : exchange_(exchange), job_(job), done_(std::async(std::launch::async, [&job, work = std::move(work)] {
          try {
            work();
          } catch (const std::exception& error) {
            // An error with status 502 means that the guest's server stopped reading. It may still respond,
            // so the job stays open in that case.
            if (http::status_of(as_error(error)) != 502) job.hang_up();
          }
        })) {}
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader() {
    if (done_.wait_for(kLingerTimeout) == std::future_status::ready) return;
    ::shutdown(exchange_.stream().fd(), SHUT_RD);
    job_.cancel();
  }

 private:
  Exchange& exchange_;
  GuestJob& job_;
  std::future<void> done_;
};

void tunnel(Exchange& exchange, GuestJob& job, http::MessageReader& responses) {
  // Stop watching for the client's hangup, so that the bytes that it sent just before hanging up still reach
  // the guest.
  job.stream().watch(-1);
  const std::string early = exchange.switch_protocols();
  const Uploader uploader(exchange, job, [&] {
    const ScopeExit end([&] { job.hang_up(); });
    job.stream().write(early, exchange.stall_timeout());
    http::copy_until_end(exchange.stream(), job.stream(), exchange.stall_timeout());
    job.end_input();
    std::ignore = job.await_end(Deadline::after(kLingerTimeout));
  });
  exchange.stream().write(responses.take_surplus(), exchange.stall_timeout());
  http::copy_until_end(job.stream(), exchange.stream(), exchange.stall_timeout());
  ::shutdown(exchange.stream().fd(), SHUT_RD);
}

http::Head await_response(Exchange& exchange, GuestJob& job, http::MessageReader& responses, uint16_t port) {
  for (;;) {
    if (!responses.await_message(Deadline::never())) {
      job.check_success();
      fail(ErrorCode::kUpstreamFailed, "port {} of the sandbox closed the connection without an answer",
           port);
    }
    http::Head head = responses.read_head(Deadline::never(), exchange.head().method == "HEAD");
    if (head.status == 101 && !exchange.head().upgrade)
      fail(ErrorCode::kUpstreamFailed, "port {} of the sandbox changed protocols unasked", port);
    if (head.status >= 200 || head.status == 101) return head;
  }
}

}  // namespace

void proxy(Node& node, const Sandbox& sandbox, uint16_t port, const std::string& target, Exchange& exchange) {
  const QuotaSlot slot(node.quotas, sandbox.id());
  const bool has_body = !exchange.body_is_over();
  if (has_body && exchange.head().upgrade)
    fail(ErrorCode::kUsage, "a request for an upgrade cannot have a body");
  GuestJob job(reach_agent(node, sandbox.vm.id), {"connect", std::to_string(port)}, exchange.stream().fd());
  const std::string first_line = fmt::format("{} {} HTTP/1.1", exchange.head().method, target);
  job.stream().write(http::format_head(first_line, request_headers(node, sandbox, port, exchange)));
  std::optional<Uploader> uploader;
  if (has_body) {
    exchange.invite_body();
    uploader.emplace(exchange, job, [&] { http::send_body(exchange, job.stream()); });
  }

  http::MessageReader responses(job.stream(), http::MessageReader::Kind::kResponses);
  const http::Head head =
      node.metrics.stage("proxy", [&] { return await_response(exchange, job, responses, port); });
  http::Headers headers = http::end_to_end(head.headers);
  std::erase_if(headers, [&](const auto& header) { return is_for_members(exchange, header.first); });
  if (head.status == 101) http::add_upgrade(headers, head.headers);
  for (auto& [name, value] : headers) exchange.add_header(std::move(name), std::move(value));
  if (head.status == 101) return tunnel(exchange, job, responses);

  const bool ends_with_connection = !responses.body_is_over() && !head.content_length &&
                                    !http::find_header(head.headers, "Transfer-Encoding");
  exchange.begin_reply(head.status, head.content_length);
  for (std::string_view piece; !(piece = responses.read_body(Deadline::never())).empty();)
    exchange.write(piece);
  // A body without a length ends when the connection closes, which a pause also causes. Check the job's
  // status, so that a truncated body is not taken for a complete one.
  if (ends_with_connection) job.check_success();
  exchange.end_reply();
}

}  // namespace aenv::server
