#include "storage/cache/fetcher_link.h"

#include <sys/socket.h>

#include <thread>

#include "base/json.h"
#include "base/lock.h"
#include "base/process.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "storage/cache/outage.h"
#include "storage/cache/source_access.h"

namespace aenv::cache {
namespace {

constexpr int kMaxAttempts = 5;

// A full disk is no reason not to serve.
UniqueFd open_log(const Path& state_directory) {
  UniqueFd log(::open(fetcher_log(state_directory).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  return log ? std::move(log) : open_file("/dev/null", O_WRONLY);
}

// The socket is bound here, so that requests can queue while the program loads.
void launch(const Path& state_directory, const FileLock& lock) {
  const UniqueFd listener = listen_unix(fetcher_socket(state_directory));
  const UniqueFd log = open_log(state_directory);
  spawn_shared({.program = companion(kFetcherProgram),
                .arguments = {std::string(kFetcherWord), state_directory.native()},
                .fds = {-1, -1, log.get(), lock.fd(), listener.get()}});
}

// The fetcher repeats its first reply for as long as bytes are arriving.
void await_transfer(int socket) {
  Json reply = receive_reply(socket, kFetcherPeer, Deadline::after(kFetcherPatience));
  while (reply.is_number_unsigned()) {
    const Milliseconds allowed(reply.get<uint64_t>());
    reply = receive_reply(socket, kFetcherPeer, Deadline::after(allowed + kFetcherPatience));
  }
}

// A fetcher outlives an upgrade for as long as a guest reads through it.
bool is_refusal_of_older_fetcher(const Error& error) {
  return std::string_view(error.what()).find("the running fetcher is too old") != std::string_view::npos;
}

// Its readers start another.
void end_fetcher(const Path& state_directory) try {
  const UniqueFd socket = try_connect_unix(fetcher_socket(state_directory));
  if (!socket) return;
  send_to_fetcher(socket.get(), {{"op", "stop"}});
  const Deadline deadline = Deadline::after(kFetcherPatience);
  const Json answer = receive_reply(socket.get(), kFetcherPeer, deadline);
  if (const UniqueFd process = ProcessId::parse(answer.get<std::string>()).open())
    wait_readable(process.get(), deadline);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDisconnected) throw;
}

}  // namespace

UniqueFd connect_to_fetcher(const Path& state_directory) {
  for (const Deadline deadline = Deadline::after(kFetcherPatience); !deadline.passed();) {
    if (UniqueFd socket = try_connect_unix(fetcher_socket(state_directory))) return socket;
    if (!path_exists(state_directory / "format")) {
      fail(ErrorCode::kNotFound, "the state directory {} is gone", state_directory.native());
    }
    make_directories(fetcher_folder(state_directory), 0700);
    if (const auto lock = FileLock::try_acquire(fetcher_lock(state_directory), LockMode::kExclusive)) {
      launch(state_directory, *lock);
      if (UniqueFd socket = try_connect_unix(fetcher_socket(state_directory))) return socket;
      fail(ErrorCode::kFailed, "the fetcher ended at once; see {}", fetcher_log(state_directory).native());
    }
    std::this_thread::sleep_for(Milliseconds(2));
  }
  fail(ErrorCode::kRetry, "the fetcher holds {} and does not answer", fetcher_lock(state_directory).native());
}

void send_to_fetcher(int socket, Json request) {
  request["access"] = known_access();
  send_message(socket, request, kFetcherPeer, Deadline::after(kFetcherPatience));
}

void ask_fetcher(const Path& state_directory, const Json& request, const std::function<void(int)>& receive) {
  for (int attempt = 1;; ++attempt) {
    try {
      const UniqueFd socket = connect_to_fetcher(state_directory);
      send_to_fetcher(socket.get(), request);
      return receive(socket.get());
    } catch (const Error& error) {
      if (is_refusal_of_older_fetcher(error)) {
        end_fetcher(state_directory);
      } else if (error.code() != ErrorCode::kDisconnected && error.code() != ErrorCode::kStopping) {
        throw;
      }
      if (attempt < kMaxAttempts) continue;
      fail(ErrorCode::kFailed, "{}; see {}", error.what(), fetcher_log(state_directory).native());
    }
  }
}

void read_from_fetcher(const Path& state_directory, const std::string& stub_text, uint64_t offset_bytes,
                       MutableBytes buffer, Purpose purpose) {
  const PatientReads* patient = PatientReads::current();
  const std::stop_token stop = patient != nullptr ? patient->stop_token() : std::stop_token();
  while (!buffer.empty()) {
    const MutableBytes part = buffer.first(std::min(buffer.size(), kMaxReadBytes));
    Json request{{"op", "read"},
                 {"stub", stub_text},
                 {"offset", offset_bytes},
                 {"length", part.size()},
                 {"keep", purpose != Purpose::kDownload},
                 {"for_peer", purpose == Purpose::kLend}};
    if (patient != nullptr) request["timeout_ms"] = Milliseconds(kOutageAfter).count();
    ask_fetcher(state_directory, request, [&](int socket) {
      if (stop.stop_requested()) throw Error(ErrorCode::kRetry, "the export is being removed", ESHUTDOWN);
      const std::stop_callback hang_up(stop, [socket] { ::shutdown(socket, SHUT_RDWR); });
      await_transfer(socket);
      if (read_up_to(socket, part, kFetcherPeer, Deadline::after(kFetcherPatience)) < part.size()) {
        throw Error(ErrorCode::kDisconnected, "the fetcher went away in the middle of an answer");
      }
    });
    offset_bytes += part.size();
    buffer = buffer.subspan(part.size());
  }
}

void admit_stub(const Path& state_directory, const std::string& stub_text) {
  ask_fetcher(state_directory, {{"op", "admit"}, {"stub", stub_text}}, await_transfer);
}

}  // namespace aenv::cache
