#include "client/relay.h"

#include <thread>

#include "base/rpc.h"
#include "base/socket.h"
#include "base/text.h"
#include "client/backpressure.h"

namespace aenv::client {
namespace {

constexpr const char* kHelper = "aenv-remote";
// A node may have to fetch, boot or store a whole guest. One that has vanished is noticed much sooner.
constexpr Milliseconds kWorkPatience = std::chrono::hours(2);
// For the helper to tell nodes that our tunnels have ended.
constexpr std::chrono::seconds kPartingTimeout{2};
constexpr int kQuestionAttempts = 3;
constexpr Milliseconds kRetryPause{200};
constexpr size_t kMaxMessageBytes = 4096;

// Only the routes of the commands say what kind an error is. Others come from a gateway, or from a stranger.
Error error_of(const std::string& url, std::string_view target, int status, const Json& reply) {
  const bool has_message = reply.contains("message") && reply["message"].is_string();
  const std::string message = has_message ? reply["message"].get<std::string>().substr(0, kMaxMessageBytes)
                                          : fmt::format("HTTP status {}", status);
  if (status == 429) return {ErrorKind::kRetry, message, kNoRoom};
  if (const auto kind = kind_in(reply)) return {*kind, message};
  if (status == 401)
    return {ErrorKind::kFailed, url + " refuses the key; `aenv-api --print-key` there shows the right one"};
  if (status >= 502 && status <= 504) return {ErrorKind::kRetry, url + ": " + message, kUnreachable};
  constexpr std::string_view kVms = "/aenv/vms/";
  if (status == 404 && has_message && target.starts_with(kVms)) {
    return {ErrorKind::kNotFound,
            fmt::format("VM {} has been removed", split(target.substr(kVms.size()), '/').front())};
  }
  if (!has_message || status == 404 || status == 405) {
    return {ErrorKind::kFailed,
            fmt::format("{} is no aenv-api or aenv-gateway of this version: it answers {} to {}", url, status,
                        target.substr(0, target.find('?')))};
  }
  return {status == 400 ? ErrorKind::kUsage : ErrorKind::kFailed, url + ": " + message};
}

}  // namespace

std::optional<ErrorKind> kind_in(const Json& reply) {
  for (const ErrorKind kind : {ErrorKind::kFailed, ErrorKind::kUsage, ErrorKind::kNotFound,
                               ErrorKind::kDamaged, ErrorKind::kRetry}) {
    if (reply.contains("kind") && reply["kind"] == static_cast<int>(kind)) return kind;
  }
  return std::nullopt;
}

Relay::Relay(const Login& login, Milliseconds patience) : Relay(login, patience, make_socket_pair()) {}

// In a session of its own, the helper outlives the signals that a terminal or a CI runner sends our group.
Relay::Relay(const Login& login, Milliseconds patience, std::pair<UniqueFd, UniqueFd> sockets)
    : url_(login.url),
      patience_(patience),
      control_(std::move(sockets.first)),
      helper_({.program = companion(kHelper), .fds = {sockets.second.get()}, .directory = "/", .prepare = [] {
                 return ::setsid() < 0 ? errno : 0;
               }}) {
  tell({{"url", login.url}, {"key", login.key}, {"authorities", login.authorities}});
}

Relay::~Relay() {
  control_.reset();
  helper_.wait(Deadline::after(kPartingTimeout));
}

void Relay::tell(const Json& message, std::span<const int> fds) {
  const std::lock_guard lock(mutex_);
  send_message(control_.get(), message, kHelper, Deadline::never(), fds);
}

Json Relay::exchange(const Json& request, UniqueFd& socket) {
  auto [ours, theirs] = make_socket_pair();
  tell(request, std::array{theirs.get()});
  theirs.reset();
  socket = std::move(ours);
  // The helper bounds every wait of its own.
  const Json answer = receive_reply(socket.get(), kHelper, Deadline::never());
  const int status = answer.at("status");
  if (status == 101) return {};
  if (status == 204 && request.at("method") == "DELETE") return Json::object();
  Json reply;
  try {
    reply = parse_json(answer.at("body").get<std::string>(), "the reply");
  } catch (const Error&) {
    // The error below says more.
  }
  if (status == 200 && reply.is_structured() && !request.contains("upgrade")) return reply;
  throw error_of(url_, request.at("target").get<std::string>(), status, reply);
}

Json Relay::get(const std::string& target) {
  const Deadline deadline = Deadline::after(patience_);
  for (int attempt = 1;; ++attempt) {
    try {
      UniqueFd socket;
      return exchange({{"method", "GET"}, {"target", target}, {"patience_ms", patience_.count()}}, socket);
    } catch (const Error& error) {
      if (error.error_number() != kUnreachable || attempt == kQuestionAttempts || deadline.passed()) throw;
    }
    std::this_thread::sleep_for(attempt * kRetryPause);
  }
}

Json Relay::send(std::string_view method, const std::string& target, const Json& body, Progress& progress) {
  UniqueFd socket;
  Json reply = exchange({{"method", method},
                         {"target", target},
                         {"body", dump_json(body)},
                         {"patience_ms", kWorkPatience.count()}},
                        socket);
  decoding("the reply of " + url_, [&] {
    for (const Json& warning : reply.value("warnings", Json::array()))
      progress.warn(warning.get<std::string>());
  });
  return reply;
}

UniqueFd Relay::upgrade(const std::string& target, std::string_view protocol) {
  UniqueFd socket;
  exchange(
      {{"method", "GET"}, {"target", target}, {"upgrade", protocol}, {"patience_ms", kWorkPatience.count()}},
      socket);
  return socket;
}

void Relay::hold(const std::string& path, bool renew) { tell({{"hold", path}, {"renew", renew}}); }

void Relay::release(const std::string& path) { tell({{"release", path}}); }

}  // namespace aenv::client
