#include "storage/cache/fetcher_link.h"

#include <sys/socket.h>

#include <thread>

#include "base/codec.h"
#include "base/error.h"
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

// If the log cannot be opened, as on a full disk, the fetcher runs without one.
UniqueFd open_log(const Path& state_directory) {
  UniqueFd log(::open(fetcher_log(state_directory).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  return log ? std::move(log) : open_file("/dev/null", O_WRONLY);
}

// The socket is bound here, so that requests can queue while the program loads.
void launch(const Path& state_directory, const FileLock& lock) {
  const UniqueFd listener = listen_unix(fetcher_socket(state_directory));
  const UniqueFd log = open_log(state_directory);
  spawn_shared({.program = companion(kFetcherProgram),
                .arguments = {std::string(kFetcherArgument), state_directory.native()},
                .fds = {-1, -1, log.get(), lock.fd(), listener.get()}});
}

// Waits for the final reply to a kRead or a kAdmit. Each earlier reply is the number of milliseconds within
// which the next reply will come.
void await_transfer(FetcherReplies& replies) {
  for (std::optional<Milliseconds> allowed = Milliseconds(0); allowed;) {
    allowed = replies.next(Deadline::after(*allowed + kFetcherTimeout))
                  .as<std::optional<Milliseconds>>("the reply of the fetcher");
  }
}

// Stops the running fetcher, and waits for it to exit. Its other readers will reconnect to a new one.
void end_fetcher(const Path& state_directory) try {
  const UniqueFd socket = try_connect_unix(fetcher_socket(state_directory));
  if (!socket) return;
  send_to_fetcher(socket.get(), {.op = FetcherOp::kStop});
  const Deadline deadline = Deadline::after(kFetcherTimeout);
  const Document reply = receive_result(socket.get(), kFetcherPeer, deadline);
  if (const UniqueFd process = reply.as<ProcessId>("the reply of the fetcher").open())
    wait_readable(process.get(), deadline);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDisconnected) throw;
}

}  // namespace

UniqueFd connect_to_fetcher(const Path& state_directory) {
  for (const Deadline deadline = Deadline::after(kFetcherTimeout); !deadline.passed();) {
    if (UniqueFd socket = try_connect_unix(fetcher_socket(state_directory))) return socket;
    if (!path_exists(state_directory / "format")) {
      fail(ErrorCode::kNotFound, "the state directory {} is gone", state_directory.native());
    }
    make_directories(fetcher_folder(state_directory), 0700);
    // The fetcher inherits this lock and holds it until it exits, so two readers cannot both start a fetcher.
    if (const auto lock = FileLock::try_acquire(fetcher_lock(state_directory), LockMode::kExclusive)) {
      launch(state_directory, *lock);
      if (UniqueFd socket = try_connect_unix(fetcher_socket(state_directory))) return socket;
      fail(ErrorCode::kFailed, "the fetcher ended at once; see {}", fetcher_log(state_directory).native());
    }
    std::this_thread::sleep_for(Milliseconds(2));
  }
  fail(ErrorCode::kRetry, "the fetcher holds {} and does not answer", fetcher_lock(state_directory).native());
}

void send_to_fetcher(int socket, FetcherRequest request) {
  request.access = known_access();
  send_document(socket, Document::of(request), kFetcherPeer, Deadline::after(kFetcherTimeout));
}

Document FetcherReplies::next(Deadline deadline) {
  std::variant<Document, ErrorMessage> reply = receive_result_or_error(socket(), kFetcherPeer, deadline);
  const auto* message = std::get_if<ErrorMessage>(&reply);
  if (message == nullptr) return std::get<Document>(std::move(reply));
  // After an upgrade, the old fetcher keeps running for as long as a guest reads through it. The fetcher of
  // release 9e763e8 sends errors without a code, and refuses kSaved and kAdmit with a general failure that
  // has no errno. If such a failure has another cause, replacing the fetcher does no harm, and the new
  // fetcher reports the cause again.
  fetcher_is_outdated_ = message->code.empty() && message->error_number == 0 &&
                         message->exit_status == exit_status_of(ErrorCode::kFailed);
  throw message->to_error();
}

void ask_fetcher(const Path& state_directory, const FetcherRequest& request,
                 const std::function<void(FetcherReplies&)>& receive) {
  for (int attempt = 1;; ++attempt) {
    FetcherReplies replies;
    try {
      replies = FetcherReplies(connect_to_fetcher(state_directory));
      send_to_fetcher(replies.socket(), request);
      return receive(replies);
    } catch (const Error& error) {
      if (replies.fetcher_is_outdated()) {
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
  const OutageRetrier* retrier = OutageRetrier::current();
  const std::stop_token stop = retrier != nullptr ? retrier->stop_token() : std::stop_token();
  while (!buffer.empty()) {
    const MutableBytes part = buffer.first(std::min(buffer.size(), kMaxReadBytes));
    FetcherRequest request{.op = FetcherOp::kRead,
                           .stub = stub_text,
                           .offset_bytes = offset_bytes,
                           .length_bytes = part.size(),
                           .keep = purpose != Purpose::kDownload,
                           .for_peer = purpose == Purpose::kForPeer};
    if (retrier != nullptr) request.timeout = kOutageAfter;
    ask_fetcher(state_directory, request, [&](FetcherReplies& replies) {
      if (stop.stop_requested()) fail(ErrorCode::kRetry, "the export is being removed");
      const int socket = replies.socket();
      const std::stop_callback hang_up(stop, [socket] { ::shutdown(socket, SHUT_RDWR); });
      await_transfer(replies);
      if (read_up_to(socket, part, kFetcherPeer, Deadline::after(kFetcherTimeout)) < part.size()) {
        throw Error(ErrorCode::kDisconnected, "the fetcher went away in the middle of an answer");
      }
    });
    offset_bytes += part.size();
    buffer = buffer.subspan(part.size());
  }
}

void admit_stub(const Path& state_directory, const std::string& stub_text) {
  ask_fetcher(state_directory, {.op = FetcherOp::kAdmit, .stub = stub_text}, await_transfer);
}

}  // namespace aenv::cache
