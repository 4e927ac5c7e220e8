#include "storage/block/keeper.h"

#include <sys/syscall.h>

#include <thread>

#include "base/error.h"

namespace aenv::block {
namespace {

constexpr std::chrono::seconds kShortLife{2};
constexpr unsigned kMaxQuickDeaths = 30;
constexpr Milliseconds kPausePerDeath{5};

}  // namespace

Child start_keeper(const Inheritance& inheritance) {
  const UniqueFd log = inheritance.files.open_log();
  SpawnOptions options = inheritance.spawn_options(Inheritance::Role::kKeeper, log.get());
  options.prepare = [] { return ::setsid() < 0 ? errno : 0; };
  return Child(options);
}

void run_keeper(Inheritance& inheritance) {
  const Clock::time_point start = Clock::now();
  // A pidfd becomes readable only when the daemon's last thread has exited, so none of its writes can still
  // be in progress.
  const UniqueFd daemon(static_cast<int>(::syscall(SYS_pidfd_open, inheritance.daemon_pid, 0)));
  if (::getppid() == inheritance.daemon_pid) {
    if (!daemon) fail(ErrorCode::kFailed, "the keeper cannot watch the daemon");
    wait_readable(daemon.get(), Deadline::never());
  }
  inheritance.quick_deaths = Clock::now() - start < kShortLife ? inheritance.quick_deaths + 1 : 0;
  if (inheritance.quick_deaths > kMaxQuickDeaths) {
    fail(ErrorCode::kFailed, "the daemon died {} times in a row; giving up", inheritance.quick_deaths);
  }
  std::this_thread::sleep_for(kPausePerDeath * inheritance.quick_deaths);
  inheritance.fuse_quiet = false;
  inheritance.stays = false;
  try {
    inheritance.become_daemon();
  } catch (const Error&) {
    // The daemon's installation has been removed. Return, so that the caller runs the daemon in this process.
  }
}

}  // namespace aenv::block
