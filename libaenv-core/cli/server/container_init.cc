#include "cli/server/container_init.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>

#include "base/json.h"
#include "base/parallel.h"
#include "base/text.h"
#include "vm/model/owner_lock.h"
#include "vm/model/record.h"
#include "vm/ops/lifecycle.h"

namespace aenv::cli {
namespace {

constexpr timespec kRestartDelay{.tv_sec = 1};
// The extra time that the server gets, beyond its stop timeout, before it is killed. It needs this because it
// begins to pause the VMs that it could not move to other nodes only shortly before that timeout.
constexpr std::chrono::seconds kStopGrace{10};
constexpr size_t kMaxPausesAtOnce = 4;

// Whether we are a container's main command: either we are PID 1, or our parent is PID 1 and has our name on
// its command line, as an init such as tini does.
bool is_main_command() {
  if (::getpid() == 1) return true;
  if (::getppid() != 1) return false;
  const std::string words = read_file_if_exists("/proc/1/cmdline").value_or("");
  return std::ranges::any_of(split(words, '\0'), [](std::string_view word) {
    return Path(word).filename() == ::program_invocation_short_name;
  });
}

sigset_t signal_set(std::initializer_list<int> numbers) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  return set;
}

struct Ending {
  int wait_status = 0;
  bool was_asked_to_stop = false;
};

// Waits for the server to end, forwards SIGTERM and SIGINT to it, and kills it if it stops too slowly. It
// also reaps orphaned processes, which become our children if we are PID 1.
Ending await_server(pid_t server, const sigset_t& signals, Milliseconds stop_timeout) {
  constexpr timespec kCheckInterval{.tv_sec = 1};
  std::optional<Deadline> kill_at;
  for (;;) {
    const int number = ::sigtimedwait(&signals, nullptr, kill_at ? &kCheckInterval : nullptr);
    if (number == SIGTERM || number == SIGINT) {
      ::kill(server, number);
      if (!kill_at) kill_at = Deadline::after(stop_timeout + kStopGrace);
    }
    if (kill_at && kill_at->passed()) ::kill(server, SIGKILL);
    int status = 0;
    while (const pid_t ended = std::max(::waitpid(-1, &status, WNOHANG), 0)) {
      if (ended == server) return {status, kill_at.has_value()};
    }
  }
}

// Pauses the running VMs so that they wake when next used, and returns false if any pause failed. It skips a
// VM whose supervisor is outside the container, which is not at risk, and a VM that a command still owns,
// which ends with that command in any case.
bool put_vms_to_sleep(const store::Store& store, http::Log& log) {
  const std::vector<vm::VmId> ids = vm::list_vm_ids(store);
  std::atomic<bool> all_asleep = true;
  for_each_in_parallel(ids.size(), kMaxPausesAtOnce, [&](size_t i, const std::stop_token&) {
    const vm::VmFolder folder(store, ids[i]);
    try {
      const auto vm = folder.observe();
      if (!vm || vm::has_ended(*vm) || vm->state == vm::VmState::kPaused) return;
      if (!vm->supervisor || !vm->supervisor->alive() || vm::has_owner(folder)) return;
      vm::put_to_sleep(store, ids[i]);
      log.write("info", "asleep", {{"sandbox", ids[i].text()}});
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kNotFound) return;
      all_asleep = false;
      log.write("error", "not paused", {{"sandbox", ids[i].text()}, {"error", error.what()}});
    }
  });
  return all_asleep;
}

}  // namespace

void guard_container(const store::Store& store, Milliseconds stop_timeout, http::Log& log) {
  if (!is_main_command()) return;
  const sigset_t stops = signal_set({SIGTERM, SIGINT});
  const sigset_t signals = signal_set({SIGTERM, SIGINT, SIGCHLD});
  sigset_t original;
  ::sigprocmask(SIG_BLOCK, &signals, &original);

  Ending ending;
  for (;;) {
    const pid_t server = ::fork();
    if (server < 0) {
      log.warn("the server cannot be started: no process can be made");
      ending.wait_status = W_EXITCODE(1, 0);
      break;
    }
    if (server == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::sigprocmask(SIG_SETMASK, &original, nullptr);
      return;
    }
    ending = await_server(server, signals, stop_timeout);
    if (ending.was_asked_to_stop || WIFEXITED(ending.wait_status)) break;
    log.write("error", "restarting", {{"signal", WTERMSIG(ending.wait_status)}});
    if (::sigtimedwait(&stops, nullptr, &kRestartDelay) > 0) break;
  }
  const int status = WIFEXITED(ending.wait_status) ? WEXITSTATUS(ending.wait_status) : 1;
  ::_exit(put_vms_to_sleep(store, log) ? status : 1);
}

}  // namespace aenv::cli
