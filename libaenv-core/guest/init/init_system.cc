#include "guest/init/init_system.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/text.h"
#include "guest/init/boot.h"
#include "guest/init/boot_id.h"
#include "guest/init/builtins.h"
#include "guest/init/module_folder.h"
#include "guest/init/mounts.h"
#include "guest/init/systemd.h"

namespace aenv::guest {
namespace {

// This file exists while a system is up. Its lines are the init's PID, as the agent sees it, and its command.
constexpr const char* kInitRecord = "/dev/aenv/.init";
constexpr size_t kKeptOutputBytes = 4 * kKiB;
constexpr size_t kReportedLines = 3;

// An init other than systemd does not say when it is up. It counts as up once the guest has been idle at this
// many checks in a row, or else after the longest wait.
constexpr int kIdleChecks = 10;
constexpr Milliseconds kIdleCheckInterval{20};
constexpr std::chrono::seconds kLongestSettling{5};
// Time for the agent to report the end of the commands that died with the init.
constexpr Milliseconds kLastReports{500};

void set_oom_score(std::string_view score) {
  write_all(open_file("/proc/self/oom_score_adj", O_WRONLY).get(), as_bytes(score), "oom_score_adj");
}

// Whether the caller is the only process that runs or waits for a disk.
bool is_guest_idle() {
  return read_file("/proc/stat").find("procs_running 1\nprocs_blocked 0\n") != std::string::npos;
}

// In a PID namespace, reboot(2) ends the init as if by one of these two signals.
std::string describe_end(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  if (WTERMSIG(wait_status) == SIGINT) return "powered off";
  if (WTERMSIG(wait_status) == SIGHUP) return "asked for a reboot";
  return fmt::format("was killed by signal {}", WTERMSIG(wait_status));
}

// Drops the carriage returns and control sequences that are meant for a terminal.
std::string without_terminal_controls(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at).starts_with("\x1b[")) {
      for (at += 2; at < text.size() && text[at] < '@';) ++at;
    } else if (text[at] != '\r') {
      plain += text[at];
    }
  }
  return plain;
}

class InitMonitor {
 public:
  explicit InitMonitor(std::vector<std::string> command)
      : name_(printable(command.at(0))), command_(std::move(command)) {
    if (systemd::is_systemd(command_[0])) notify_.emplace();
    if (::unlockpt(terminal_.get()) != 0) fail_errno("opening a terminal");
    init_console_ = checked_fd(::ioctl(terminal_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                               "opening a terminal");
    sigset_t watched;
    ::sigemptyset(&watched);
    ::sigaddset(&watched, SIGCHLD);
    ::sigaddset(&watched, SIGTERM);
    ::sigprocmask(SIG_BLOCK, &watched, nullptr);
    signals_ = checked_fd(::signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK), "watching the init");
  }

  // Returns the init's PID once it runs its program.
  pid_t start() {
    // systemd and udev read the folder themselves.
    if (notify_) ModuleFolder().show();
    Pipe failure = make_pipe();
    if (::unshare(CLONE_NEWPID) != 0 || (init_ = ::fork()) < 0) fail_errno("starting the init");
    if (init_ == 0) ::_exit(reporting_errors(failure.write_end.get(), [&]() -> int { become_init(); }));
    failure.write_end.reset();
    const std::string cause = read_to_end(failure.read_end.get(), "the init", kKeptOutputBytes);
    if (!cause.empty()) fail(ErrorCode::kFailed, "it cannot run: {}", trim(cause));
    // The init would die with us.
    set_oom_score("-1000");
    return init_;
  }

  void await_up() {
    const Deadline settled = Deadline::after(kLongestSettling);
    for (int idle_checks = 0;;) {
      step(notify_ ? Deadline::never() : Deadline::after(kIdleCheckInterval));
      if (end_) give_up("it " + describe_end(*end_));
      if (told_to_stop_) give_up("it is not up");
      idle_checks = !notify_ && is_guest_idle() ? idle_checks + 1 : 0;
      if (notify_ ? notify_->read_ready() : idle_checks == kIdleChecks || settled.passed()) break;
    }
    if (notify_ && systemd::is_in_maintenance(init_)) give_up("it came up in emergency or rescue mode");
    notify_.reset();
  }

  [[noreturn]] void follow_to_end() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(console_.get(), stream);
    while (!end_) step(Deadline::never());
    ::sync();
    std::this_thread::sleep_for(kLastReports);
    end_guest(fmt::format("the init {} {}", name_, describe_end(*end_)));
  }

 private:
  [[noreturn]] void become_init() {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::setsid();
    if (::unshare(CLONE_NEWNS) != 0) fail_errno("making a mount namespace");
    // Mounts from outside still arrive, as the disk of modules does. Those inside are shared, as on any
    // machine.
    attach("", "/", nullptr, MS_REC | MS_SLAVE);
    attach("", "/", nullptr, MS_REC | MS_SHARED);
    ::umount2("/proc", MNT_DETACH);
    attach("proc", "/proc", "proc", kDataOnly);
    show_own_boot_id();
    attach(::ptsname(terminal_.get()), "/dev/console", nullptr, MS_BIND);
    if (notify_) {
      systemd::prepare_run_folder();
      ::putenv(const_cast<char*>(systemd::NotifySocket::kVariable));
    }
    // This tells an init that the kernel, its command line and the clock are not its own to manage.
    ::setenv("container", "aenv", 1);
    ::setenv("TERM", "dumb", 1);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(init_console_.get(), stream);
    sigset_t none;
    ::sigemptyset(&none);
    ::signal(SIGTERM, SIG_DFL);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    std::vector<char*> argv(command_.size() + 1);
    std::ranges::transform(command_, argv.begin(), [](std::string& word) { return word.data(); });
    ::execvp(command_[0].c_str(), argv.data());
    fail(ErrorCode::kFailed, "{}", std::strerror(errno));
  }

  void step(Deadline deadline) {
    std::array<pollfd, 3> fds{{{terminal_.get(), POLLIN, 0},
                               {signals_.get(), POLLIN, 0},
                               {notify_ ? notify_->fd() : -1, POLLIN, 0}}};
    poll_until(fds, deadline);
    // While the terminal is hung up, it polls as ready and has nothing to read.
    if (fds[0].revents != 0 && !copy_output()) std::this_thread::sleep_for(kIdleCheckInterval);
    signalfd_siginfo signal{};
    while (::read(signals_.get(), &signal, sizeof signal) > 0) told_to_stop_ |= signal.ssi_signo == SIGTERM;
    if (int status = 0; ::waitpid(init_, &status, WNOHANG) == init_) {
      end_ = status;
      while (copy_output()) continue;
    }
  }

  bool copy_output() {
    std::array<char, kKeptOutputBytes> buffer;
    const ssize_t count = ::read(terminal_.get(), buffer.data(), buffer.size());
    if (count <= 0) return false;
    const std::string text = without_terminal_controls({buffer.data(), static_cast<size_t>(count)});
    [[maybe_unused]] const ssize_t written = ::write(console_.get(), text.data(), text.size());
    output_ += text;
    output_.erase(0, output_.size() - std::min(output_.size(), kKeptOutputBytes));
    return true;
  }

  [[noreturn]] void give_up(std::string_view what) const {
    const std::string last = last_lines(output_, kReportedLines);
    fail(ErrorCode::kFailed, "{}{}", what, last.empty() ? "" : "; its last output was: " + printable(last));
  }

  const std::string name_;
  std::vector<std::string> command_;
  const UniqueFd console_ = open_file("/dev/console", O_WRONLY | O_NOCTTY);
  // The init's /dev/console is a terminal of ours, so that we can report its last words.
  const UniqueFd terminal_ = open_file("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK);
  UniqueFd init_console_;
  UniqueFd signals_;
  std::optional<systemd::NotifySocket> notify_;  // set while systemd boots
  pid_t init_ = 0;
  std::optional<int> end_;  // the init's wait status
  bool told_to_stop_ = false;
  std::string output_;
};

// If this throws, the process exits, and the init is killed with it.
[[noreturn]] void monitor_init(const std::vector<std::string>& command, UniqueFd up) {
  InitMonitor monitor(command);
  const pid_t init = monitor.start();
  monitor.await_up();
  ::setsid();
  write_file_atomically(kInitRecord, fmt::format("{}\n{}", init, join(command, " ")), Durability::kCrash);
  write_all(up.get(), as_bytes("up"), "the job");
  up.reset();
  monitor.follow_to_end();
}

}  // namespace

int start_init(std::vector<std::string> command) {
  if (command.empty() || command[0].empty()) fail(ErrorCode::kUsage, "the init has no name");
  if (command[0] == "systemd") command[0] = systemd::find();
  if (const auto record = read_file_if_exists(kInitRecord)) {
    const std::string running = record->substr(record->find('\n') + 1);
    if (running == join(command, " ") || (systemd::is_systemd(running) && systemd::is_systemd(command[0])))
      return 0;
    fail(ErrorCode::kUsage, "the guest already runs the init {}; start it with --cold to give it another",
         printable(running));
  }
  // The signal goes to the monitor too, and we wait for its report.
  ::signal(SIGTERM, SIG_IGN);
  Pipe up = make_pipe();
  const pid_t monitor = ::fork();
  if (monitor < 0) fail_errno("starting the init");
  if (monitor == 0)
    ::_exit(
        reporting_errors(STDERR_FILENO, [&]() -> int { monitor_init(command, std::move(up.write_end)); }));
  up.write_end.reset();
  if (!read_to_end(up.read_end.get(), "the init's monitor", kKiB).empty()) return 0;
  int status = 0;
  ::waitpid(monitor, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

void InitSystem::enter() {
  if (outer_proc_) return;
  const std::string record = read_file(kInitRecord);
  const Path namespaces = Path("/proc") / record.substr(0, record.find('\n')) / "ns";
  const UniqueFd pids = open_file(namespaces / "pid", O_RDONLY);
  const UniqueFd mounts = open_file(namespaces / "mnt", O_RDONLY);
  outer_proc_ = open_file("/proc", O_PATH);
  // The first process shares its root folder with the kernel's threads, which must stay outside.
  if (::unshare(CLONE_FS) != 0 || ::setns(pids.get(), CLONE_NEWPID) != 0 ||
      ::setns(mounts.get(), CLONE_NEWNS) != 0)
    fail_errno("entering the init's namespaces");
}

// The line "NSpid:" has the process's PID in our namespace, and then in the init's.
pid_t InitSystem::pid_inside(pid_t child) const {
  if (!outer_proc_) return child;
  const UniqueFd file(
      ::openat(outer_proc_.get(), fmt::format("{}/status", child).c_str(), O_RDONLY | O_CLOEXEC));
  const std::string status = file ? read_to_end(file.get(), "a process's status", kMiB) : "";
  for (const std::string_view line : split(status, '\n')) {
    if (!line.starts_with("NSpid:")) continue;
    const std::vector<std::string_view> pids = split(line, '\t');
    if (const auto pid = pids.size() > 2 ? parse_unsigned(pids[2]) : std::nullopt)
      return static_cast<pid_t>(*pid);
  }
  return child;
}

}  // namespace aenv::guest
