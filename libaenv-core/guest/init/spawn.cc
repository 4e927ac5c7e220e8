#include "guest/init/spawn.h"

#include <grp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"
#include "guest/init/account.h"
#include "guest/init/builtins.h"

namespace aenv::guest {
namespace {

using agent::Failure;
using agent::FailureKind;

constexpr std::string_view kDefaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// The child's ends of its three streams.
using ChildStreams = std::array<UniqueFd, 3>;

void open_terminal(const agent::Run& run, Process& process, ChildStreams& child) {
  process.output = open_file("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK);
  const int master = process.output.get();
  const winsize size{run.window.rows, run.window.columns, 0, 0};
  if (::unlockpt(master) != 0 || ::ioctl(master, TIOCSWINSZ, &size) != 0) fail_errno("opening a terminal");
  process.input = checked_fd(::fcntl(master, F_DUPFD_CLOEXEC, 0), "opening a terminal");
  for (UniqueFd& end : child) {
    end = checked_fd(::ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "opening a terminal");
  }
}

void open_pipes(const agent::Run& run, Process& process, ChildStreams& child) {
  const auto connect = [](UniqueFd& ours, UniqueFd& theirs, bool we_read) {
    Pipe pipe = make_pipe();
    ours = std::move(we_read ? pipe.read_end : pipe.write_end);
    theirs = std::move(we_read ? pipe.write_end : pipe.read_end);
    ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  };
  if (run.has_stdin) {
    connect(process.input, child[0], false);
  } else {
    child[0] = open_file("/dev/null", O_RDONLY);
  }
  connect(process.output, child[1], true);
  connect(process.errors, child[2], true);
}

// Removes duplicates. A variable keeps the position of its first entry, and takes the value of its last.
std::vector<std::string> last_of_each_name(const std::vector<std::string>& entries) {
  std::vector<std::string> environment;
  std::unordered_map<std::string_view, size_t> places;
  for (const std::string& entry : entries) {
    const std::string_view key = std::string_view(entry).substr(0, entry.find('=') + 1);
    if (key.empty()) continue;
    const auto [place, is_new] = places.try_emplace(key, environment.size());
    (is_new ? environment.emplace_back() : environment[place->second]) = entry;
  }
  return environment;
}

std::vector<std::string> environment_for(const agent::Run& run, const Account& account) {
  std::vector<std::string> environment{std::string(kDefaultPath), "HOME=" + account.home};
  std::array<char, HOST_NAME_MAX + 1> hostname{};
  if (::gethostname(hostname.data(), hostname.size()) == 0)
    environment.push_back(std::string("HOSTNAME=") + hostname.data());
  if (run.login && !account.name.empty())
    environment.insert(environment.end(), {"USER=" + account.name, "LOGNAME=" + account.name});
  if (run.has_terminal) environment.emplace_back("TERM=xterm");
  environment.insert(environment.end(), run.env.begin(), run.env.end());
  return last_of_each_name(environment);
}

std::string shell_for(const Account& account) {
  const bool refuses_logins = account.shell.ends_with("/nologin") || account.shell.ends_with("/false");
  for (const std::string& shell : {refuses_logins ? "" : account.shell, std::string("/bin/bash")}) {
    if (::access(shell.c_str(), X_OK) == 0) return shell;
  }
  return "/bin/sh";
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

enum class Step { kDone, kSetUp, kChangeDirectory, kExecute };

// Prepares the child to become the command. After vfork the child shares our memory, so this may only make
// system calls.
Step enter(const agent::Run& run, const Account& account, const ChildStreams& streams,
           const SecretFiles* secrets) {
  sigset_t none;
  ::sigemptyset(&none);
  ::signal(SIGPIPE, SIG_DFL);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::setpriority(PRIO_PROCESS, 0, 0);
  ::setsid();
  for (size_t i = 0; i < streams.size(); ++i) ::dup2(streams[i].get(), static_cast<int>(i));
  if (run.has_terminal && ::ioctl(STDIN_FILENO, TIOCSCTTY, 0) != 0) return Step::kSetUp;
  if (secrets != nullptr && !secrets->reveal()) return Step::kSetUp;
  // The directory is changed before giving up root, as container runtimes do.
  if (!run.working_dir.empty() && ::chdir(run.working_dir.c_str()) != 0) return Step::kChangeDirectory;
  const bool stays_root = account.uid == 0 && account.gid == 0 && account.groups.size() <= 1;
  if (!stays_root && (::setgroups(account.groups.size(), account.groups.data()) != 0 ||
                      ::setgid(account.gid) != 0 || ::setuid(account.uid) != 0)) {
    return Step::kSetUp;
  }
  return Step::kDone;
}

struct Attempt {
  Step failed = Step::kDone;
  int error_number = 0;
};

// This uses vfork, because under emulation copying even our small address space takes milliseconds.
pid_t start_program(const agent::Run& run, const Account& account, const ChildStreams& streams,
                    const SecretFiles* secrets, char* const* argv, char** envp, volatile Attempt& attempt) {
  // execvp searches the PATH of `environ`.
  char** const ours = std::exchange(environ, envp);
  const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions): posix_spawn cannot change the user
  if (pid == 0) {
    const Step failed = enter(run, account, streams, secrets);
    if (failed == Step::kDone) ::execvp(argv[0], argv);
    attempt.error_number = errno;
    attempt.failed = failed == Step::kDone ? Step::kExecute : failed;
    ::_exit(127);
  }
  environ = ours;
  return pid;
}

pid_t start_builtin(const agent::Run& run, const Account& account, const ChildStreams& streams,
                    const SecretFiles* secrets, char** envp) {
  const pid_t pid = ::fork();
  if (pid != 0) return pid;
  environ = envp;
  if (enter(run, account, streams, secrets) != Step::kDone) ::_exit(1);
  ::closefrom(STDERR_FILENO + 1);
  ::_exit(run_builtin(run.argv));
}

Failure failure_of(Step step, int error_number, const agent::Run& run, const std::string& program) {
  if (step == Step::kExecute && (error_number == ENOENT || error_number == ENOTDIR)) {
    return {FailureKind::kProgramNotFound,
            program + (program.find('/') != std::string::npos && path_exists(program)
                           ? ": its interpreter or loader is not in the guest"
                           : ": command not found")};
  }
  const std::string doing = step == Step::kExecute           ? program
                            : step == Step::kChangeDirectory ? "working directory " + run.working_dir
                                                             : "starting " + program;
  const FailureKind kind = step == Step::kExecute           ? FailureKind::kCannotExecute
                           : step == Step::kChangeDirectory ? FailureKind::kNoWorkingDirectory
                                                            : FailureKind::kOther;
  return {kind, system_error(error_number, doing).what()};
}

void prepare_login(agent::Run& run, const Account& account) {
  if (!run.working_dir.empty() || path_exists(account.home))
    run.working_dir = from_home(account, run.working_dir);
  if (!run.argv.empty() && run.argv[0] == "/bin/bash" && ::access("/bin/bash", X_OK) != 0)
    run.argv[0] = "/bin/sh";
}

}  // namespace

std::variant<Process, Failure> spawn(agent::Run run, const std::vector<std::string>& secrets) try {
  Account account;
  try {
    if (!run.builtin) account = find_account(run.user);
  } catch (const Error& error) {
    return Failure{FailureKind::kNoSuchUser, error.what()};
  }
  if (run.login) prepare_login(run, account);
  if (run.make_working_dir) make_directories(run.working_dir);
  Process process;
  ChildStreams streams;
  (run.has_terminal ? open_terminal : open_pipes)(run, process, streams);
  // The user must own the streams to be able to open /dev/stdout and the like.
  for (size_t i = process.input ? 0 : 1; i < streams.size() && account.uid != 0; ++i) {
    if (::fchown(streams[i].get(), account.uid, account.gid) != 0) fail_errno("handing over the streams");
  }

  std::vector<std::string> words = run.argv.empty() ? std::vector{shell_for(account)} : run.argv;
  std::vector<std::string> environment = environment_for(run, account);
  if (!secrets.empty()) process.secrets = std::make_unique<SecretFiles>(secrets, account);
  std::vector<char*> envp = pointers_to(environment);
  volatile Attempt attempt;
  process.pid = run.builtin ? start_builtin(run, account, streams, process.secrets.get(), envp.data())
                            : start_program(run, account, streams, process.secrets.get(),
                                            pointers_to(words).data(), envp.data(), attempt);
  if (process.pid < 0) fail_errno("starting {}", words[0]);
  if (attempt.failed != Step::kDone) return failure_of(attempt.failed, attempt.error_number, run, words[0]);
  return process;
} catch (const Error& error) {
  return Failure{FailureKind::kOther, error.what()};
}

}  // namespace aenv::guest
