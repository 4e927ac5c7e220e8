#include "storage/block/daemon.h"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

#include "base/json.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "storage/block/registry.h"
#include "storage/block/succession.h"
#include "storage/block/wire.h"
#include "storage/cache/outage.h"
#include "storage/cache/source_access.h"

namespace aenv::block {
namespace {

constexpr std::string_view kControlClient = "a client";
constexpr Milliseconds kTick{200};
// A keeper that dies sooner than this after the last is replaced at the next tick, or the daemon would spin.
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
  // Both would otherwise end the process for the sake of one request.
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
    // One that an operator started may have been given what its sources need.
    const cache::AccessLease own_access = stays_ ? cache::lease_access(cache::known_access()) : nullptr;
    try {
      record_identity(transports_.files(), !stays_);
    } catch (const Error& error) {
      log_.warn(error.what());  // a full disk is no reason not to serve
    }
    if (!list_directory(transports_.files().exports()).empty()) keep();
    registry_.recover();
    transports_.start();
    std::jthread janitor([this](const std::stop_token& stop) { tend_until(stop); });
    const Wish wish = accept_until_wish();
    janitor = {};
    await_requests();
    // A VM may have started since the wish to stop was granted.
    const bool needed =
        wish == Wish::kStop && !forced_ && transports_.at_home() && !registry_.live_holders().empty();
    // A restart first finishes the reads in flight, and all other guests would wait for their source.
    if ((wish == Wish::kRestart || needed) && cache::PatientReads::any_waiting()) transports_.hand_over();
    if (wish == Wish::kRestart || needed) transports_.restart();
    if (wish == Wish::kGiveWay) transports_.give_way_to(successor_.get());
    if (wish == Wish::kHandOver) transports_.hand_over();
    registry_.close_all();
    transports_.shut_down();
  }

 private:
  enum class Wish { kNone, kStop, kRestart, kHandOver, kGiveWay };

  Wish accept_until_wish() {
    for (Clock::time_point busy_at = Clock::now(); wish_ == Wish::kNone;) {
      std::array<pollfd, 4> fds{{{listener_, POLLIN, 0},
                                 {signals_.get(), POLLIN, 0},
                                 {wished_.get(), POLLIN, 0},
                                 {child_ended_.get(), POLLIN, 0}}};
      poll_until(fds, Deadline::after(kTick));
      if (wish_ != Wish::kNone) break;
      if (!transports_.at_home()) return Wish::kStop;
      // A signal is no reason to cut a running guest off from its disk and memory.
      if (fds[1].revents != 0) return registry_.live_holders().empty() ? Wish::kStop : Wish::kHandOver;
      if (fds[3].revents != 0) replace_keeper();
      if (fds[0].revents != 0) accept();
      if (fds[0].revents != 0 || stays_ || has_requests() || !registry_.empty()) busy_at = Clock::now();
      if (Clock::now() - busy_at > kIdleLimit) return Wish::kStop;
    }
    return wish_;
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
    Json request;
    try {
      if (!receive_message(connection, request, kControlClient, Deadline::after(kRequestTimeout))) return;
    } catch (const Error&) {
      return;
    }
    const bool done = reply_with(connection, [&] { return answer(request, connection); });
    // After the reply, since a VM is waiting for that.
    if (done && request["op"] == "add") keep();
  }

  Json answer(const Json& request, int connection) {
    const std::string op = request.at("op");
    const auto id = [&] { return request.at("id").get<std::string>(); };
    const auto holder = [&] { return ProcessId::parse(request.at("holder").get<std::string>()); };
    const cache::AccessLease access =
        cache::lease_access(request.value("access", std::vector<std::string>()));
    const auto unused = [&] { return decode_ranges(request.at("unused")); };
    if (op == "add") return registry_.add(request.at("request"), decode_reserve(request), access);
    if (op == "needs-trim") return registry_.disk(id())->needs_trim(unused());
    if (op == "list") return registry_.list();
    if (op == "stat") return registry_.stat(id());
    if (op == "watch") return registry_.watch(holder(), duplicate(connection), access);
    if (op == "restack") return restack(id(), decode_path(request.at("destination")), connection);
    if (op == "status")
      return {
          {"pid", ::getpid()}, {"keeper_pid", keep()}, {"io_uring", io_uring_usable()}, {"stays", stays_}};
    if (op == "stop") return stop(request.at("force"), connection);
    if (op == "restart") {
      daemon_program();  // if there is none, this is the time to say so
      return wish(Wish::kRestart, connection);
    }
    if (op == "give-way") return give_way(request.at("daemon"), connection);
    if (op == "release") {
      registry_.release(holder());
    } else if (op == "remove") {
      registry_.remove(id(), request.at("force"));
    } else if (op == "rebase") {
      registry_.rebase(id(), decode_paths(request.at("layers")));
    } else if (op == "resize") {
      registry_.resize(id(), request.at("size_bytes"));
    } else if (op == "begin-trim") {
      registry_.disk(id())->begin_trim();
    } else if (op == "trim") {
      registry_.disk(id())->trim(unused());
    } else if (op == "flush" || op == "expect-restack") {
      // The second is what a VM that was started before an upgrade sends just before it is stopped.
      registry_.disk(id())->flush();
    } else {
      fail(ErrorCode::kFailed, "the running block daemon is too old for '{}'; run `aenv-ublkd restart`", op);
    }
    return nullptr;
  }

  // Replies twice: at the cut, and when the layer is whole.
  bool restack(const std::string& id, const Path& destination, int connection) {
    return registry_.disk(id)->restack(destination, [connection](bool has_layer) {
      reply_with(connection, [=] { return Json(has_layer); });
    });
  }

  Json stop(bool force, int connection) {
    if (const std::vector<pid_t> holders = registry_.live_holders(); !force && !holders.empty()) {
      fail(ErrorCode::kFailed, "exports are in use by process {}{}; remove the VMs first, or use --force",
           holders[0], holders.size() > 1 ? fmt::format(" and {} more", holders.size() - 1) : "");
    }
    if (force) forced_ = true;
    return wish(Wish::kStop, connection);
  }

  // Null unless this is the daemon that is meant, it has no successor yet, and no read waits for a source.
  Json give_way(const std::string& daemon, int connection) {
    {
      const std::scoped_lock lock(mutex_);
      if (successor_ || daemon != ProcessId::self().to_string()) return nullptr;
      if (cache::PatientReads::any_waiting()) return nullptr;
      successor_ = duplicate(connection);
    }
    return wish(Wish::kGiveWay, connection);
  }

  // The client's connection stays open until the wish has been carried out.
  Json wish(Wish wish, int connection) {
    const std::scoped_lock lock(mutex_);
    wishers_.push_back(duplicate(connection));
    if (wish_ != Wish::kStop) wish_ = wish;
    ::eventfd_write(wished_.get(), 1);
    return ProcessId::self().to_string();
  }

  static UniqueFd duplicate(int fd) {
    return checked_fd(::fcntl(fd, F_DUPFD_CLOEXEC, 0), "keeping a connection");
  }

  // Exports are better served without a keeper than not at all.
  pid_t keep() {
    try {
      return transports_.ensure_keeper();
    } catch (const Error& error) {
      log_.warn(error.what());
      return 0;
    }
  }

  // At once, since until there is another keeper the daemon's own death would cut guests off.
  void replace_keeper() {
    signalfd_siginfo unused{};
    if (::read(child_ended_.get(), &unused, sizeof unused) <= 0 || registry_.empty()) return;
    if (std::exchange(next_replacement_, Deadline::after(kMinKeeperLife)).passed()) keep();
  }

  void tend_until(const std::stop_token& stop) {
    for (bool uninstalled = false;;) {
      {
        std::unique_lock lock(mutex_);
        if (changed_.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) return;
      }
      try {
        registry_.tend();
        transports_.tend();
        transports_.files().trim_log();
        // Each supervisor asks again, and one whose own installation is whole then starts a successor.
        if (!uninstalled && daemon_is_uninstalled(transports_.files())) {
          uninstalled = true;
          registry_.alert_all_watchers();
        }
      } catch (const std::exception& error) {
        log_.warn(error.what());
      }
      if (!registry_.empty()) keep();
    }
  }

  Progress& log_;
  const bool stays_;
  const int listener_;
  const UniqueFd signals_ = take_signals();
  const UniqueFd child_ended_ = watch_signals({SIGCHLD});
  Deadline next_replacement_ = Deadline::after({});
  const UniqueFd wished_ = checked_fd(::eventfd(0, EFD_CLOEXEC), "making an eventfd");

  std::mutex mutex_;
  std::condition_variable_any changed_;
  size_t requests_ = 0;
  std::atomic<Wish> wish_ = Wish::kNone;
  std::atomic<bool> forced_ = false;
  std::vector<UniqueFd> wishers_;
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
