#include "cli/guest_command.h"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <csignal>
#include <cstdlib>

#include "base/units.h"
#include "cli/output.h"
#include "vm/ops/lifecycle.h"

namespace aenv::cli {
namespace {

constexpr int kTimedOut = 124, kCannotExecute = 126, kCommandNotFound = 127;
// The guest enforces a command's timeout. The host gives up this much later, in case the guest has hung or
// been paused.
constexpr std::chrono::seconds kTimeoutGrace{5};

// Keeps our terminal in raw mode while it exists, so that every key, even Ctrl-C, goes straight to the guest.
class RawTerminal {
 public:
  RawTerminal() : active_(::tcgetattr(STDIN_FILENO, &saved_) == 0) {
    termios raw = saved_;
    ::cfmakeraw(&raw);
    if (active_) ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() {
    if (active_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_);
  }

 private:
  termios saved_{};
  bool active_;
};

// Blocks the signals that concern the guest's command, and returns a signalfd for them. They are never
// unblocked: we exit soon after that command does, and a late signal must not change our exit status.
UniqueFd catch_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH})
    ::sigaddset(&signals, number);
  struct sigaction hangup {};
  if (::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    ::sigaddset(&signals, SIGHUP);  // under nohup, SIGHUP stays ignored
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return checked_fd(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "catching signals");
}

// Sets `run.window` to the size of the first standard stream that is a terminal, and returns that stream's
// descriptor. If none is a terminal, it sets 24 by 80 and returns -1.
int take_window_size(agent::Run& run) {
  run.window = {24, 80};
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (::ioctl(fd, TIOCGWINSZ, &size) != 0) continue;
    if (size.ws_row != 0) run.window = {size.ws_row, size.ws_col};
    return fd;
  }
  return -1;
}

}  // namespace

std::vector<Option> environment_options() {
  return {{"-e,--env", "KEY=VALUE", "set a variable; KEY alone passes on ours; may be repeated"},
          {"-w,--workdir", "DIR", "the working directory (default: the image's)"},
          {"-u,--user", "USER[:GROUP]", "names or numbers (default: the image's)"}};
}

std::vector<Option> exec_options() {
  return environment_options() +
         std::vector<Option>{{"-i,--interactive", "", "pass on stdin; without this it is empty"},
                             {"-t,--tty", "", "give the command a terminal"},
                             {"--timeout", "DURATION", "end the command after this long, and exit 124"}};
}

agent::Run parse_run(const Args& args) {
  agent::Run run{.working_dir = args.value("workdir").value_or(""),
                 .user = args.value("user").value_or(""),
                 .has_stdin = args.flag("interactive"),
                 .has_terminal = args.flag("tty")};
  if (const auto timeout = args.option("timeout"))
    run.timeout_ms = static_cast<uint64_t>(timeout->as(parse_duration).count());
  for (const std::string& entry : args.values("env")) {
    if (entry.empty() || entry.front() == '=')
      fail(ErrorCode::kUsage, "--env: '{}' has no name; write KEY=VALUE", entry);
    if (entry.find('=') != std::string::npos) {
      run.env.push_back(entry);
    } else if (const char* value = std::getenv(entry.c_str())) {
      run.env.push_back(entry + "=" + value);
    }
  }
  return run;
}

std::vector<std::string> default_command(const store::CommandDefaults& defaults) {
  std::vector<std::string> words = defaults.entrypoint;
  words.insert(words.end(), defaults.cmd.begin(), defaults.cmd.end());
  if (words.empty())
    fail(ErrorCode::kUsage, "no command given, and the image has none of its own; put one after --");
  return words;
}

int exit_status_of(const agent::Exit& exit) {
  return exit.timed_out ? kTimedOut : static_cast<int>(exit.status);
}

int run_in_guest(const vm::Guest& guest, agent::Run run, std::optional<Milliseconds> signal_grace) try {
  vm::apply_defaults(run, guest.defaults);
  if (run.detached) {
    const agent::Outcome outcome = agent::Session(guest.connector, run, {}).finish();
    print_line(std::to_string(static_cast<uint64_t>(outcome.command)));
    return 0;
  }
  const UniqueFd signals = catch_signals();
  const agent::Streams streams{.input = run.has_stdin ? STDIN_FILENO : -1,
                               .output = STDOUT_FILENO,
                               .errors = STDERR_FILENO,
                               .signals = signals.get(),
                               .terminal = run.has_terminal ? take_window_size(run) : -1,
                               .signal_grace = signal_grace};
  std::optional<RawTerminal> raw;
  if (run.has_terminal && run.has_stdin) raw.emplace();
  const Deadline deadline =
      run.timeout_ms == 0 ? Deadline::never() : Deadline::after(Milliseconds(run.timeout_ms) + kTimeoutGrace);
  const agent::Outcome outcome = agent::Session(guest.connector, run, streams).finish(deadline);
  if (outcome.skipped_bytes > 0) {
    fail(ErrorCode::kFailed,
         "{} bytes of output were lost, which went unread for too long after VM {} resumed",
         outcome.skipped_bytes, guest.label);
  }
  if (!outcome.exit) fail(ErrorCode::kFailed, "the guest did not say how the command ended");
  return exit_status_of(*outcome.exit);
} catch (const Error& error) {
  if (!agent::is_bad_program(error)) throw;
  print_message(error.what());
  return error.code() == ErrorCode::kProgramNotFound ? kCommandNotFound : kCannotExecute;
}

}  // namespace aenv::cli
