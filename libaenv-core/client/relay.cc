#include "client/relay.h"

#include <thread>

#include "base/rpc.h"
#include "base/socket.h"
#include "base/text.h"
#include "http/status.h"

namespace aenv::client {
namespace {

constexpr const char* kHelper = "aenv-remote";
// The timeout of requests that do work. It is long because a node may have to fetch, boot or store a whole
// guest. A node that has vanished is noticed long before this timeout.
constexpr Milliseconds kWorkTimeout = std::chrono::hours(2);
// How long ~Relay waits for the helper, which has to tell the nodes that our tunnels have ended.
constexpr std::chrono::seconds kHelperExitTimeout{2};
constexpr int kMaxGetAttempts = 3;
constexpr Milliseconds kRetryPause{200};
constexpr size_t kMaxMessageBytes = 4096;

std::optional<service::ErrorReply> parse_error_reply(const std::string& body) try {
  auto reply = from_json_text<service::ErrorReply>(body, "the reply");
  reply.message.resize(std::min(reply.message.size(), kMaxMessageBytes));
  return reply;
} catch (const Error&) {
  return std::nullopt;
}

// Converts a failed reply to an Error. A native route puts the name of an ErrorCode in its reply. A reply
// without that name comes from a gateway, or from a server that is not aenv.
Error error_of(const std::string& url, std::string_view target, const RelayAnswer& answer) {
  const int status = answer.status;
  const auto reply = parse_error_reply(answer.body);
  const std::string message = reply ? reply->message : fmt::format("HTTP status {}", status);
  const bool names_code = reply && !reply->code_name.empty();
  const Error error(
      names_code ? code_named(reply->code_name, ErrorCode::kFailed) : http::code_of_status(status), message);
  constexpr std::string_view kVms = "/aenv/vms/";
  const bool is_vm_missing = names_code ? error.code() == ErrorCode::kNotHere : reply && status == 404;

  if (is_vm_missing && target.starts_with(kVms))
    return {ErrorCode::kNotFound,
            fmt::format("VM {} has been removed", split(target.substr(kVms.size()), '/').front())};
  if (http::is_server_failure(error)) return {error.code(), url + ": " + message};
  if (names_code || error.code() == ErrorCode::kOverloaded) return error;
  if (status == 401)
    return {ErrorCode::kUnauthorized,
            url + " refuses the key; `aenv-api --print-key` there shows the right one"};
  if (!reply || status == 404 || status == 405) {
    return {ErrorCode::kFailed,
            fmt::format("{} is no aenv-api or aenv-gateway of this version: it answers {} to {}", url, status,
                        target.substr(0, target.find('?')))};
  }
  return {error.code(), url + ": " + message};
}

}  // namespace

Relay::Relay(const Login& login, Milliseconds timeout) : Relay(login, timeout, make_socket_pair()) {}

// The helper runs in a new session, so it survives the signals that a terminal or a CI runner sends to our
// process group.
Relay::Relay(const Login& login, Milliseconds timeout, std::pair<UniqueFd, UniqueFd> sockets)
    : url_(login.url),
      get_timeout_(timeout),
      control_(std::move(sockets.first)),
      helper_({.program = companion(kHelper), .fds = {sockets.second.get()}, .directory = "/", .prepare = [] {
                 return ::setsid() < 0 ? errno : 0;
               }}) {
  tell(Document::of(login));
}

Relay::~Relay() {
  control_.reset();
  helper_.wait(Deadline::after(kHelperExitTimeout));
}

void Relay::tell(const Document& message, std::span<const int> fds) {
  const std::lock_guard lock(mutex_);
  send_message(control_.get(), message.json(), kHelper, Deadline::never(), fds);
}

Document Relay::exchange(const RelayCall& call, UniqueFd& socket) {
  auto [ours, theirs] = make_socket_pair();
  tell(Document::of(call), std::array{theirs.get()});
  theirs.reset();
  socket = std::move(ours);
  // No deadline is needed here, because the helper applies the call's timeout.
  const auto answer = receive_result(socket.get(), kHelper, Deadline::never()).as<RelayAnswer>(kHelper);
  if (answer.status == 101) return {};
  // A gateway answers 204, with no body, when it removes a VM whose node has gone.
  if (answer.status == 204 && call.method == "DELETE") return Document::of(service::WorkReply());
  try {
    if (answer.status == 200 && call.upgrade.empty()) return Document::parse(answer.body, "the reply");
  } catch (const Error&) {
    // The body is not JSON. The error below is more helpful than the parser's, because it names the server.
  }
  throw error_of(url_, call.target, answer);
}

Document Relay::get_document(const std::string& target) {
  const Deadline deadline = Deadline::after(get_timeout_);
  for (int attempt = 1;; ++attempt) {
    try {
      UniqueFd socket;
      return exchange({.method = "GET", .target = target, .timeout = get_timeout_}, socket);
    } catch (const Error& error) {
      const bool may_be_temporary = http::is_server_failure(error) && error.is_temporary();
      if (!may_be_temporary || attempt == kMaxGetAttempts || deadline.passed()) throw;
    }
    std::this_thread::sleep_for(attempt * kRetryPause);
  }
}

Document Relay::send_document(std::string_view method, const std::string& target, const Document& body,
                              Progress& progress) {
  UniqueFd socket;
  const RelayCall call{
      .method = std::string(method), .target = target, .body = body.text(), .timeout = kWorkTimeout};
  const auto reply = exchange(call, socket).as<service::WorkReply>(reply_name());
  for (const std::string& warning : reply.warnings) progress.warn(warning);
  return reply.result;
}

UniqueFd Relay::upgrade(const std::string& target, std::string_view protocol) {
  UniqueFd socket;
  exchange({.method = "GET", .target = target, .upgrade = std::string(protocol), .timeout = kWorkTimeout},
           socket);
  return socket;
}

void Relay::hold(const std::string& path, bool renew) {
  tell(Document::of(RelayHold{.path = path, .is_renewed = renew}));
}

void Relay::release(const std::string& path) {
  tell(Document::of(RelayHold{.path = path, .is_held = false}));
}

}  // namespace aenv::client
