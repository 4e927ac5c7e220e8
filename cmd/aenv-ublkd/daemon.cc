#include "storage/block/daemon.h"

#include <mutex>

#include "base/json.h"
#include "base/units.h"
#include "cli/output.h"
#include "commands.h"
#include "storage/block/client.h"
#include "storage/block/keeper.h"

namespace aenv::ublkd {
namespace {

// Logs to stderr, with a rate limit: a guest can make a request fail a hundred thousand times a second.
class Log final : public Progress {
 public:
  void warn(std::string_view message) override {
    const std::scoped_lock lock(mutex_);
    if (Clock::now() > period_end_) {
      period_end_ = Clock::now() + kPeriod;
      count_ = 0;
    }
    if (++count_ > kMaxPerPeriod) return;
    cli::print_message(fmt::format("{}: {}{}", timestamp_now(), message,
                                   count_ == kMaxPerPeriod ? " (more are left out for a while)" : ""));
  }

 private:
  static constexpr std::chrono::minutes kPeriod{5};
  static constexpr uint64_t kMaxPerPeriod = 20;

  std::mutex mutex_;  // keeps the threads of failing requests from updating the count at once
  Clock::time_point period_end_;
  uint64_t count_ = 0;
};

int run(block::Inheritance inheritance) {
  // Worker threads may run until the process ends. So the log is never freed, and _exit keeps the destructors
  // of other static objects from running.
  static Log& log = *new Log;
  block::run_daemon(std::move(inheritance), log);
  ::_exit(0);
}

int serve(const cli::Args& args) {
  const block::DaemonFiles files(args.store());
  const block::Client client(args.store());
  // If an idle daemon that was started on demand is running, stop it and take its place.
  for (const Deadline deadline = Deadline::after(std::chrono::seconds(30)); !deadline.passed();
       ::usleep(10'000)) {
    if (std::optional<block::Inheritance> inheritance = block::Inheritance::claim(files)) {
      inheritance->stays = true;
      return run(std::move(*inheritance));
    }
    const std::optional<block::DaemonInfo> running = client.daemon();
    if (running && (running->stays || !client.list().empty())) {
      fail(ErrorCode::kFailed, "a daemon is already serving {} as process {}", args.store().root().native(),
           running->pid);
    }
    if (running) client.stop();
  }
  fail(ErrorCode::kRetry, "another process is holding {}", files.lock().native());
}

int status(const cli::Args& args) {
  const std::optional<block::DaemonInfo> daemon = block::Client(args.store()).daemon();
  if (!daemon) fail(ErrorCode::kNotFound, "no daemon is serving {}", args.store().root().native());
  if (args.flag("json")) {
    cli::print_json(
        {{"pid", daemon->pid}, {"keeper_pid", daemon->keeper_pid}, {"io_uring", daemon->io_uring}});
  } else {
    cli::print(fmt::format("pid       {}\nkeeper    {}\nio_uring  {}\n", daemon->pid, daemon->keeper_pid,
                           daemon->io_uring ? "yes" : "no"));
  }
  return 0;
}

int restart(const cli::Args& args) {
  block::Client(args.store()).restart();
  return 0;
}

int stop(const cli::Args& args) {
  block::Client(args.store()).stop(args.flag("force"));
  return 0;
}

}  // namespace

int run_inherited(block::Inheritance inheritance) {
  if (inheritance.role == block::Inheritance::Role::kKeeper) block::run_keeper(inheritance);
  return run(std::move(inheritance));
}

std::vector<cli::Command> daemon_commands() {
  return {{.name = "serve",
           .summary = "Run the daemon in the foreground, and stay when idle",
           .example = "aenv-ublkd serve",
           .run = serve},
          {.name = "status",
           .summary = "Show the running daemon",
           .example = "aenv-ublkd status --json | jq .pid",
           .options = {cli::kJsonOption},
           .run = status},
          {.name = "restart",
           .summary = "Replace the daemon with the installed program, under its users",
           .example = "make install && aenv-ublkd restart",
           .run = restart},
          {.name = "stop",
           .summary = "End the daemon and its exports",
           .example = "aenv-ublkd stop",
           .options = {{"-f,--force", "", "even if VMs are using exports; they fail"}},
           .run = stop}};
}

}  // namespace aenv::ublkd
