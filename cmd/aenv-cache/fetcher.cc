#include "image/lazy/fetcher.h"

#include <sys/signalfd.h>

#include <csignal>
#include <mutex>

#include "base/json.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/units.h"
#include "cli/output.h"
#include "commands.h"
#include "image/lazy/control.h"
#include "image/lazy/dependence.h"
#include "image/lazy/inventory.h"
#include "image/lazy/options.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::cache_command {
namespace {

// Logs to stderr, with a limit on the rate and optionally on the size, so that the errors from a repository
// that stays down fill neither the screen nor the disk.
class Log final : public Progress {
 public:
  void warn(std::string_view message) override {
    const std::scoped_lock lock(mutex_);
    if (period_.passed()) {
      period_ = Deadline::after(std::chrono::minutes(1));
      lines_ = 0;
    }
    if (++lines_ > kLinesPerPeriod) return;
    if (is_ours_ && ::lseek(STDERR_FILENO, 0, SEEK_END) > kMaxBytes && ::ftruncate(STDERR_FILENO, 0) != 0)
      return;
    cli::print_message(fmt::format("{} {}", timestamp_now(), message));
  }
  void limit_size() { is_ours_ = true; }

 private:
  static constexpr unsigned kLinesPerPeriod = 20;
  static constexpr off_t kMaxBytes = kMiB;

  std::mutex mutex_;  // keeps the threads of failing transfers from updating the count at once
  Deadline period_ = Deadline::after({});
  unsigned lines_ = 0;
  bool is_ours_ = false;
};

void run(const store::Store& store, UniqueFd listener, lazy::Lifetime lifetime, Log& log) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const UniqueFd stop = checked_fd(::signalfd(-1, &signals, SFD_CLOEXEC), "watching for signals");
  // With SIGXFSZ ignored, a cache file that reaches the limit on file sizes does not kill the fetcher. Reads
  // bypass the cache instead.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();
  lazy::run_fetcher(store, std::move(listener), stop.get(), lifetime, log);
}

int serve(const cli::Args& args) {
  const Path& root = args.store().root();
  lazy::Options::load(args.settings());
  make_directories(cache::fetcher_folder(root), 0700);
  // The lock keeps a second fetcher from starting.
  const auto lock = FileLock::try_acquire(cache::fetcher_lock(root), LockMode::kExclusive);
  if (!lock) fail(ErrorCode::kRetry, "a fetcher is already running; `aenv-cache stop` ends it");
  Log log;
  run(args.store(), listen_unix(cache::fetcher_socket(root)), lazy::Lifetime::kUntilStopped, log);
  return 0;
}

int status(const cli::Args& args) {
  const std::optional<lazy::FetcherStatus> fetcher = lazy::fetcher_status(args.store());
  const uint64_t used_bytes = lazy::cache_disk_bytes(args.store());
  const uint64_t limit_bytes =
      fetcher ? fetcher->limit_bytes : lazy::Options::load(args.settings()).cache_size_bytes;
  const size_t needed_layers = lazy::find_needed_layers(args.store()).size();
  if (args.flag("json")) {
    cli::print_json({{"used_bytes", used_bytes},
                     {"limit_bytes", limit_bytes},
                     {"needed_layers", needed_layers},
                     {"fetcher", fetcher ? Json(*fetcher) : Json()}});
    return 0;
  }
  cli::print_line(fmt::format("cache:    {} of {}", format_size(used_bytes), format_size(limit_bytes)));
  if (needed_layers > 0)
    cli::print_line(fmt::format("saved:    {} remote layers are still needed; `aenv-cache ls` says by what",
                                needed_layers));
  if (!fetcher) {
    cli::print_line("fetcher:  not running");
    return 0;
  }
  cli::print_line(fmt::format("fetcher:  process {}", fetcher->pid));
  cli::print_line(
      fmt::format("fetched:  {} in {} requests", format_size(fetcher->fetched_bytes), fetcher->requests));
  cli::print_line(fmt::format("from:     peers {}, the origin {}", format_size(fetcher->peer_bytes),
                              format_size(fetcher->origin_bytes)));
  cli::print_line(fmt::format("waited:   {} ms for {} reads; {} waiting now", fetcher->waiting.count(),
                              fetcher->misses, fetcher->waiting_reads));
  return 0;
}

int clear(const cli::Args& args) {
  const auto keep = args.option("keep");
  const uint64_t keep_bytes = keep ? keep->as(parse_size) : 0;
  const uint64_t before = lazy::cache_disk_bytes(args.store());
  if (before <= keep_bytes) return 0;
  if (args.flag("dry-run")) {
    cli::print_line(fmt::format("would evict at least {}", format_size(before - keep_bytes)));
  } else {
    lazy::trim_cache(args.store(), keep_bytes);
  }
  return 0;
}

int stop(const cli::Args& args) {
  lazy::stop_fetcher(args.store());
  return 0;
}

}  // namespace

int run_launched(const Path& state_directory) {
  cli::set_program_name("aenv-cache");
  const UniqueFd lock(3);
  UniqueFd listener(4);
  for (const int fd : {lock.get(), listener.get()}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  Log log;
  log.limit_size();
  try {
    // If the socket is gone, the state directory has just been removed, and opening it would create it again.
    if (!path_exists(cache::fetcher_socket(state_directory))) return 1;
    run(store::Store::open(state_directory), std::move(listener), lazy::Lifetime::kUntilIdle, log);
    return 0;
  } catch (const std::exception& error) {
    log.warn(error.what());
    return 1;
  }
}

std::vector<cli::Command> fetcher_commands() {
  return {
      {.name = "status",
       .summary = "Show the cache's size, and what the fetcher has done",
       .example = "aenv-cache status --json | jq .fetcher.waiting_ms",
       .options = {cli::kJsonOption},
       .run = status},
      {.name = "clear",
       .summary = "Evict cached blocks",
       .example = "aenv-cache clear --keep 2G",
       .options = {{"--keep", "SIZE", "leave up to SIZE of the most recently used"},
                   {"--dry-run", "", "say how much would go, and change nothing"}},
       .run = clear},
      {.name = "serve",
       .summary = "Run the fetcher in the foreground",
       .example = "AWS_PROFILE=images aenv-cache serve",
       .run = serve},
      {.name = "stop",
       .summary = "End the fetcher; readers start another when they need one",
       .example = "aenv-cache stop",
       .run = stop},
  };
}

}  // namespace aenv::cache_command
