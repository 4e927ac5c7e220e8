// The helper process, aenv-remote, which makes the HTTP requests of a Relay.

#include <condition_variable>
#include <thread>

#include "base/parallel.h"
#include "base/rpc.h"
#include "client/relay.h"
#include "guest/protocol/messages.h"
#include "http/client.h"
#include "http/tunnel.h"

namespace aenv::client {
namespace {

constexpr std::string_view kCommand = "the command";
// This is much shorter than a hold lasts, so a hold survives several failed renewals.
constexpr std::chrono::seconds kRenewalInterval{4};
constexpr std::chrono::seconds kUndoTimeout{60};
constexpr std::chrono::seconds kTunnelGrace{1};
constexpr size_t kMaxRequestsAtOnce = 16;

std::optional<http::Tls> tls_for(const Login& login) {
  if (login.authorities.empty()) return std::nullopt;
  const UniqueFd file = make_memory_file("authorities", as_bytes(login.authorities));
  try {
    const http::Tls tls = http::Tls::client({.authorities = fd_path(file.get())});
    tls.trust_system_authorities();
    return tls;
  } catch (const Error&) {
    fail(ErrorCode::kDamaged, "a certificate in the file of authorities is damaged");
  }
}

// Keeps a guest's command from running twice. If its connection closes before any answer, an agent::Session
// sends the command again, which is safe only if the VM's side closed the connection. If the tunnel broke
// instead, the command may have started, so this function sends the session a failure.
void forbid_repeat(const http::TunnelEnd& end, int socket) {
  const bool began_with_run =
      end.first_sent.size() >= 8 &&
      load_le<uint32_t>(as_bytes(end.first_sent).data() + 4) == static_cast<uint32_t>(agent::FrameType::kRun);
  if (!end.was_cut || end.received_any || !began_with_run) return;
  const agent::Failure failure{.message =
                                   "the connection was lost before the guest answered, so the command "
                                   "may have started or not"};
  agent::FrameWriter writer;
  writer.add({agent::FrameType::kFailure, 0, agent::encode(failure)});
  writer.write_to(socket);
}

class Helper {
 public:
  explicit Helper(Login login) : login_(std::move(login)) {}

  void serve_call(const RelayCall& call, int socket);
  void change_holds(const RelayHold& hold);
  [[noreturn]] void renew_for_ever();
  // Deletes the VMs and snapshots that are still held. It is called when the command has ended.
  void clear_up();

 private:
  // The HTTP client is created on first use, so that a failure to create it can be reported to the command as
  // the error of a call.
  http::Client& server();
  http::Request request_for(std::string method, std::string target) const {
    return {std::move(method), std::move(target), {{"X-API-Key", login_.key}}};
  }
  http::Client::Answer ask(const RelayCall& call, std::string& body);
  // Sends a request to each held path, with `suffix` appended. `renewed` selects either the holds that are
  // renewed or those that are not. Failures are ignored, because a hold eventually expires on the server.
  void send_for_holds(bool renewed, const char* method, const char* suffix, Milliseconds timeout);

  const Login login_;
  // Keeps the threads of the calls, the renewal thread and the final clean-up from using the members below at
  // the same time.
  std::mutex mutex_;
  std::optional<http::Client> server_;
  std::map<std::string, bool> held_;
  size_t tunnels_ = 0;
  std::condition_variable tunnel_ended_;
};

http::Client& Helper::server() {
  const std::lock_guard lock(mutex_);
  if (!server_) server_.emplace(http::Url::parse(login_.url), tls_for(login_), login_.url);
  return *server_;
}

http::Client::Answer Helper::ask(const RelayCall& call, std::string& body) try {
  http::Request request = request_for(call.method, call.target);
  request.body = call.body;
  if (!request.body.empty()) request.headers.emplace_back("Content-Type", "application/json");
  if (!call.upgrade.empty())
    request.headers.insert(request.headers.end(), {{"Connection", "Upgrade"}, {"Upgrade", call.upgrade}});
  const Deadline deadline = Deadline::after(call.timeout);
  http::Client::Answer answer = server().ask(request, deadline);
  if (answer.head.status == 101) return answer;
  body = answer.connection->read_whole_body(http::Client::kMaxBodyBytes, deadline);
  server().give_back(std::move(answer.connection), answer.head);
  return answer;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kUntrustedCertificate) throw;
  throw error.with_remedy("a private authority is given by `aenv auth --ca-file` or AENV_CA_FILE")
      .with_code(ErrorCode::kFailed);
}

void Helper::serve_call(const RelayCall& call, int socket) {
  std::unique_ptr<http::Connection> upgraded;
  std::optional<ScopeExit<std::function<void()>>> count_down;
  reply_with_document(socket, [&] {
    std::string body;
    http::Client::Answer answer = ask(call, body);
    upgraded = std::move(answer.connection);
    if (upgraded) {
      const std::lock_guard lock(mutex_);
      ++tunnels_;
      count_down.emplace([this] {
        const std::lock_guard again(mutex_);
        --tunnels_;
        tunnel_ended_.notify_all();
      });
    }
    return Document::of(RelayAnswer{answer.head.status, std::move(body)});
  });
  if (!upgraded) return;
  const http::TunnelEnd end = http::run_tunnel(*upgraded->stream, upgraded->reader.take_surplus(), socket);
  if (call.upgrade == service::kAgentProtocol) forbid_repeat(end, socket);
}

void Helper::change_holds(const RelayHold& hold) {
  const std::lock_guard lock(mutex_);
  held_.erase(hold.path);
  if (hold.is_held) held_[hold.path] = hold.is_renewed;
}

void Helper::send_for_holds(bool renewed, const char* method, const char* suffix, Milliseconds timeout) {
  std::vector<std::string> paths;
  for (const std::lock_guard lock(mutex_); const auto& [path, renew] : held_) {
    if (renew == renewed) paths.push_back(path + suffix);
  }
  for_each_in_parallel(paths.size(), kMaxRequestsAtOnce, [&](size_t i, const std::stop_token&) {
    try {
      server().send(request_for(method, paths[i]), Deadline::after(timeout));
    } catch (const Error&) {
      // The helper has no way to report this failure to the user.
    }
  });
}

void Helper::renew_for_ever() {
  for (;;) {
    std::this_thread::sleep_for(kRenewalInterval);
    send_for_holds(true, "POST", "/hold", kRenewalInterval);
  }
}

void Helper::clear_up() {
  {
    std::unique_lock lock(mutex_);
    tunnel_ended_.wait_for(lock, kTunnelGrace, [&] { return tunnels_ == 0; });
  }
  // First the VMs are removed, and then the snapshots that they came from.
  for (const bool renewed : {true, false}) send_for_holds(renewed, "DELETE", "", kUndoTimeout);
}

}  // namespace

void serve_relay(int control) {
  const auto login = receive_document(control, kCommand, Deadline::never());
  if (!login) ::_exit(0);
  Helper helper(login->as<Login>(kCommand));
  raise_descriptor_limit();
  std::thread([&] { helper.renew_for_ever(); }).detach();
  try {
    for (std::vector<UniqueFd> fds;
         const auto message = receive_document(control, kCommand, Deadline::never(), &fds); fds.clear()) {
      if (fds.empty()) {
        helper.change_holds(message->as<RelayHold>(kCommand));
        continue;
      }
      std::thread([&helper, call = message->as<RelayCall>(kCommand), socket = std::move(fds.front())] {
        try {
          helper.serve_call(call, socket.get());
        } catch (const std::exception&) {
          // The command learns of the failure when the call's socket closes.
        }
      }).detach();
    }
  } catch (const std::exception&) {
    // The command was killed in the middle of a message.
  }
  helper.clear_up();
  // Exiting closes the connections of unfinished requests, and their nodes then undo those requests.
  ::_exit(0);
}

}  // namespace aenv::client
