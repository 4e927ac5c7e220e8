#include "storage/block/daemon.h"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

#include "base/codec.h"
#include "base/error.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "storage/block/client.h"
#include "storage/block/registry.h"
#include "storage/block/request.h"
#include "storage/block/succession.h"
#include "storage/cache/outage.h"
#include "storage/cache/source_access.h"

namespace aenv::block {
namespace {

constexpr std::string_view kControlClient = "a client";
constexpr Milliseconds kTick{200};
// If a keeper dies within this time of the previous keeper's death, it is replaced only at the next tick, so
// that the daemon does not start keepers in a busy loop.
constexpr Milliseconds kMinKeeperLife{20};
constexpr std::chrono::seconds kIdleLimit{2};
constexpr std::chrono::seconds kRequestTimeout{10};

UniqueFd watch_signals(std::initializer_list<int> numbers) {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : numbers) ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return checked_fd(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watching for signals");
}

UniqueFd take_signals() {
  // Either signal would otherwise end the whole process because of one failed request.
  ::signal(SIGPIPE, SIG_IGN);
  ::signal(SIGXFSZ, SIG_IGN);
  return watch_signals({SIGTERM, SIGINT, SIGHUP});
}

class Daemon {
 public:
  Daemon(Inheritance inheritance, Progress& log)
      : log_(log),
        stays_(inheritance.stays),
        listener_(inheritance.listener.get()),
        transports_(std::move(inheritance)),
        registry_(transports_, log) {}

  void run() {
    set_nonblocking(listener_);
    // An operator who started the daemon by hand may have given it the environment variables that are needed
    // to reach the sources of remote layers.
    const cache::AccessLease own_access = stays_ ? cache::lease_access(cache::known_access()) : nullptr;
    try {
      record_identity(transports_.files(), !stays_);
    } catch (const Error& error) {
      log_.warn(error.what());  // the daemon must serve even if the disk is full
    }
    if (!list_directory(transports_.files().exports()).empty()) ensure_keeper();
    registry_.recover();
    transports_.start();
    std::jthread maintenance([this](const std::stop_token& stop) { maintain_until(stop); });
    const Exit ending = accept_until_exit();
    maintenance = {};
    await_requests();
    // A VM may have started since the request to stop was accepted.
    const bool needed = ending == Exit::kStop && !forced_ && transports_.state_directory_exists() &&
                        !registry_.live_holders().empty();
    // A restart first finishes the reads in flight. If a read is waiting for a remote source to come back,
    // all other guests would have to wait with it. In that case, exit at once and let the keeper take over.
    if ((ending == Exit::kRestart || needed) && cache::OutageRetrier::any_waiting())
      transports_.hand_over_to_keeper();
    if (ending == Exit::kRestart || needed) transports_.restart();
    if (ending == Exit::kHandOverToSuccessor) transports_.hand_over_to_successor(successor_.get());
    if (ending == Exit::kHandOverToKeeper) transports_.hand_over_to_keeper();
    registry_.close_all();
    transports_.shut_down();
  }

 private:
  // How the daemon is to end. succession.h describes the restart and the two hand-overs.
  enum class Exit { kNone, kStop, kRestart, kHandOverToKeeper, kHandOverToSuccessor };

  Exit accept_until_exit() {
    for (Clock::time_point busy_at = Clock::now(); exit_ == Exit::kNone;) {
      std::array<pollfd, 4> fds{{{listener_, POLLIN, 0},
                                 {signals_.get(), POLLIN, 0},
                                 {exit_requested_.get(), POLLIN, 0},
                                 {child_ended_.get(), POLLIN, 0}}};
      poll_until(fds, Deadline::after(kTick));
      if (exit_ != Exit::kNone) break;
      if (!transports_.state_directory_exists()) return Exit::kStop;
      // A signal must not cut a running guest off from its disk and memory.
      if (fds[1].revents != 0)
        return registry_.live_holders().empty() ? Exit::kStop : Exit::kHandOverToKeeper;
      if (fds[3].revents != 0) replace_keeper();
      if (fds[0].revents != 0) accept();
      if (fds[0].revents != 0 || stays_ || has_requests() || !registry_.empty()) busy_at = Clock::now();
      if (Clock::now() - busy_at > kIdleLimit) return Exit::kStop;
    }
    return exit_;
  }

  void accept() {
    try {
      const auto connection = std::make_shared<UniqueFd>(accept_client(listener_));
      if (!*connection) return;
      std::unique_lock lock(mutex_);
      ++requests_;
      lock.unlock();
      request_threads_.run([this, connection] {
        serve(connection->get());
        connection->reset();
        const std::scoped_lock ending(mutex_);
        --requests_;
        changed_.notify_all();
      });
    } catch (const Error& error) {
      log_.warn(error.what());
      std::this_thread::sleep_for(kTick);
    }
  }

  bool has_requests() {
    const std::scoped_lock lock(mutex_);
    return requests_ > 0;
  }

  void await_requests() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return requests_ == 0; });
  }

  void serve(int connection) {
    std::optional<Document> message;
    try {
      message = receive_document(connection, kControlClient, Deadline::after(kRequestTimeout));
    } catch (const Error&) {
      return;
    }
    if (!message) return;
    DaemonRequest request;
    const bool done = reply_with_document(connection, [&] {
      Codec::read(message->json(), ValueRef(request));
      return answer(request, connection);
    });
    // The keeper is started after the reply, because a starting VM is waiting for the reply.
    if (done && request.op == DaemonOp::kAdd) ensure_keeper();
  }

  Document answer(const DaemonRequest& request, int connection) {
    const cache::AccessLease access = cache::lease_access(request.access);
    switch (request.op) {
      case DaemonOp::kAdd:
        return Document::of(
            registry_.add(request.new_export, request.disk_reserve.value_or(DiskReserve()), access));
      case DaemonOp::kList:
        return Document::of(registry_.list());
      case DaemonOp::kStat:
        return Document::of(registry_.stat(request.id));
      case DaemonOp::kWatch:
        return Document::of(registry_.watch(request.holder, duplicate(connection), access));
      case DaemonOp::kRestack:
        return Document::of(restack(request.id, request.destination, connection));
      case DaemonOp::kNeedsTrim:
        return Document::of(registry_.disk(request.id)->needs_trim(request.unused));
      case DaemonOp::kStatus:
        return Document::of(DaemonInfo{::getpid(), ensure_keeper(), io_uring_usable(), stays_});
      case DaemonOp::kStop:
        return stop(request.force, connection);
      case DaemonOp::kRestart:
        daemon_program();  // throws if there is no program to run, while the client can still be told
        return request_exit(Exit::kRestart, connection);
      case DaemonOp::kHandOver:
        return accept_successor(request.daemon, connection);
      case DaemonOp::kRelease:
        registry_.release(request.holder);
        break;
      case DaemonOp::kRemove:
        registry_.remove(request.id, request.force);
        break;
      case DaemonOp::kRebase:
        registry_.rebase(request.id, request.layers);
        break;
      case DaemonOp::kResize:
        registry_.resize(request.id, request.size_bytes);
        break;
      case DaemonOp::kBeginTrim:
        registry_.disk(request.id)->begin_trim();
        break;
      case DaemonOp::kTrim:
        registry_.disk(request.id)->trim(request.unused);
        break;
      case DaemonOp::kFlush:
      case DaemonOp::kExpectRestack:
        registry_.disk(request.id)->flush();
        break;
    }
    return {};
  }

  // Replies twice: when the upper is cut, and when the layer is complete.
  bool restack(const std::string& id, const Path& destination, int connection) {
    return registry_.disk(id)->restack(destination, [connection](bool has_layer) {
      reply_with_document(connection, [=] { return Document::of(has_layer); });
    });
  }

  Document stop(bool force, int connection) {
    if (const std::vector<pid_t> holders = registry_.live_holders(); !force && !holders.empty()) {
      fail(ErrorCode::kFailed, "exports are in use by process {}{}; remove the VMs first, or use --force",
           holders[0], holders.size() > 1 ? fmt::format(" and {} more", holders.size() - 1) : "");
    }
    if (force) forced_ = true;
    return request_exit(Exit::kStop, connection);
  }

  // Agrees to hand over to a successor. A null reply is a refusal. It is sent if the successor asked to
  // replace a different daemon process, if there is a successor already, or if a read is waiting for a remote
  // source to come back.
  Document accept_successor(const ProcessId& daemon, int connection) {
    {
      const std::scoped_lock lock(mutex_);
      if (successor_ || daemon != ProcessId::self()) return {};
      if (cache::OutageRetrier::any_waiting()) return {};
      successor_ = duplicate(connection);
    }
    return request_exit(Exit::kHandOverToSuccessor, connection);
  }

  // Asks the main thread to end the daemon, and replies with this process's ID. The client's connection stays
  // open until the daemon has ended, so that the client can wait for the connection to close.
  Document request_exit(Exit ending, int connection) {
    const std::scoped_lock lock(mutex_);
    exit_requesters_.push_back(duplicate(connection));
    if (exit_ != Exit::kStop) exit_ = ending;
    ::eventfd_write(exit_requested_.get(), 1);
    return Document::of(ProcessId::self());
  }

  static UniqueFd duplicate(int fd) {
    return checked_fd(::fcntl(fd, F_DUPFD_CLOEXEC, 0), "keeping a connection");
  }

  // Returns the keeper's PID, or 0 if none could be started. Serving exports without a keeper is better than
  // not serving them.
  pid_t ensure_keeper() {
    try {
      return transports_.ensure_keeper();
    } catch (const Error& error) {
      log_.warn(error.what());
      return 0;
    }
  }

  // Replaces a dead keeper at once, because without one the daemon's own death would cut guests off.
  void replace_keeper() {
    signalfd_siginfo unused{};
    if (::read(child_ended_.get(), &unused, sizeof unused) <= 0 || registry_.empty()) return;
    if (std::exchange(next_replacement_, Deadline::after(kMinKeeperLife)).passed()) ensure_keeper();
  }

  void maintain_until(const std::stop_token& stop) {
    for (bool uninstalled = false;;) {
      {
        std::unique_lock lock(mutex_);
        if (changed_.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) return;
      }
      try {
        registry_.maintain();
        transports_.maintain();
        transports_.files().trim_log();
        // This makes each supervisor send its watch request again. A supervisor whose own installation of
        // aenv still exists then starts a successor.
        if (!uninstalled && daemon_is_uninstalled(transports_.files())) {
          uninstalled = true;
          registry_.alert_all_watchers();
        }
      } catch (const std::exception& error) {
        log_.warn(error.what());
      }
      if (!registry_.empty()) ensure_keeper();
    }
  }

  Progress& log_;
  const bool stays_;
  const int listener_;
  const UniqueFd signals_ = take_signals();
  const UniqueFd child_ended_ = watch_signals({SIGCHLD});
  Deadline next_replacement_ = Deadline::after({});
  const UniqueFd exit_requested_ = checked_fd(::eventfd(0, EFD_CLOEXEC), "making an eventfd");

  // Keeps the daemon from ending between a request's start and its reply, and keeps two requests from both
  // becoming the successor. It guards `requests_`, `exit_requesters_` and `successor_`.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  size_t requests_ = 0;
  std::atomic<Exit> exit_ = Exit::kNone;
  std::atomic<bool> forced_ = false;
  std::vector<UniqueFd> exit_requesters_;
  UniqueFd successor_;

  Transports transports_;
  Registry registry_;
  Workers request_threads_{1024};
};

}  // namespace

void run_daemon(Inheritance inheritance, Progress& log) {
  raise_descriptor_limit();
  Daemon(std::move(inheritance), log).run();
}

}  // namespace aenv::block
