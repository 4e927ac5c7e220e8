#include "base/process.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "base/cgroup.h"
#include "base/codec.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/text.h"

namespace aenv {
namespace {

const std::string& current_boot_id() {
  static const std::string id(trim(read_file_if_exists("/proc/sys/kernel/random/boot_id").value_or("")));
  return id;
}

int pidfd_open(pid_t pid) { return static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)); }
void pidfd_signal(int pidfd, int number) { ::syscall(SYS_pidfd_send_signal, pidfd, number, nullptr, 0); }

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> command_line(const Path& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> words{program.native()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

std::vector<std::string> merged_environment(const std::vector<std::string>& additions) {
  std::vector<std::string> merged = additions;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view key(*entry, std::string_view(*entry).find('=') + 1);
    const auto same_key = [&](const std::string& addition) { return addition.starts_with(key); };
    if (std::none_of(additions.begin(), additions.end(), same_key)) merged.emplace_back(*entry);
  }
  return merged;
}

void close_from(int first) {
  if (::syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  for (rlim_t fd = static_cast<rlim_t>(first); fd < limit.rlim_cur; ++fd) ::close(static_cast<int>(fd));
}

// Holds everything that the child needs. It is all prepared before the fork, because the child may not
// allocate memory.
class Launch {
 public:
  explicit Launch(const SpawnOptions& options, std::array<int, 2> lifeline = {-1, -1})
      : options_(options),
        lifeline_(lifeline),
        words_(command_line(options.program, options.arguments)),
        environment_(options.inherit_environment ? merged_environment(options.environment)
                                                 : options.environment),
        argv_(pointers_to(words_)),
        envp_(pointers_to(environment_)),
        null_(open_file("/dev/null", O_RDWR)),
        fds_(options.fds),
        report_(make_pipe()) {
    fds_.resize(std::max<size_t>(fds_.size(), 3), -1);
    std::replace(fds_.begin(), fds_.end(), -1, null_.get());
    fds_.push_back(report_.write_end.get());
  }

  // Runs in the child.
  [[noreturn]] void exec() {
    sigset_t none;
    ::sigemptyset(&none);
    for (int number = 1; number < NSIG; ++number) ::signal(number, SIG_DFL);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    if (!options_.directory.empty() && ::chdir(options_.directory.c_str()) != 0) give_up(errno);
    if (const int error = options_.prepare ? options_.prepare() : 0) give_up(error);
    if (options_.die_with_parent) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      // An exec that enters an AppArmor profile or an SELinux domain clears the parent-death signal, and the
      // profile may block signals from us. As a fallback, the parent keeps both ends of a socket pair, the
      // lifeline. Each end makes the kernel send the child SIGKILL when the other end closes.
      for (const int end : lifeline_) {
        ::fcntl(end, F_SETOWN, static_cast<pid_t>(::syscall(SYS_getpid)));
        ::fcntl(end, F_SETSIG, SIGKILL);
        ::fcntl(end, F_SETFL, O_ASYNC);
      }
      // Exit if the parent has died already, which shows as its end of the report pipe being closed.
      // getppid(2) could not tell that to a child in a new PID namespace.
      report_.read_end.reset();
      pollfd report{fds_.back(), 0, 0};
      if (::poll(&report, 1, 0) > 0) ::_exit(127);
    }
    // Duplicate every descriptor above the target range first, since the source of one may be the target of
    // another.
    const int count = static_cast<int>(fds_.size());
    for (int& fd : fds_) {
      const int moved = ::fcntl(fd, F_DUPFD_CLOEXEC, count);
      if (moved < 0) give_up(errno);
      fd = moved;
    }
    for (int target = 0; target < count; ++target) {
      ::dup3(fds_[static_cast<size_t>(target)], target, target == count - 1 ? O_CLOEXEC : 0);
    }
    fds_.back() = count - 1;
    close_from(count);
    ::execve(argv_[0], argv_.data(), envp_.data());
    give_up(errno);
  }

  [[noreturn]] void give_up(int error) const {
    [[maybe_unused]] const ssize_t written = ::write(fds_.back(), &error, sizeof error);
    ::_exit(127);
  }

  // Runs in the parent, and returns once the program is running.
  void await_exec() {
    report_.write_end.reset();
    int error = 0;
    if (read_up_to(report_.read_end.get(), std::as_writable_bytes(std::span(&error, 1)), "a child") > 0) {
      throw system_error(error, "running " + options_.program.native());
    }
  }

 private:
  const SpawnOptions& options_;
  std::array<int, 2> lifeline_;
  std::vector<std::string> words_;
  std::vector<std::string> environment_;
  std::vector<char*> argv_;
  std::vector<char*> envp_;
  UniqueFd null_;
  // The descriptors that the child gets. The last is a pipe that carries an errno back to the parent, and
  // closes on exec.
  std::vector<int> fds_;
  Pipe report_;
};

int reap(pid_t pid) {
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool is_executable(const Path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0;
}

// The folder of the running executable. In the relocatable archive this is lib/aenv/, since every program
// there is run by the dynamic loader in that folder.
Path own_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

}  // namespace

std::optional<ProcessId> ProcessId::of(pid_t pid) {
  std::string stat;
  try {
    stat = read_file(fmt::format("/proc/{}/stat", pid));
  } catch (const Error& error) {
    if (error.error_number() == ENOENT || error.error_number() == ESRCH) return std::nullopt;
    throw;
  }
  // Fields are counted from the end of the process's name, because the name may hold spaces and brackets.
  constexpr size_t kState = 0, kThreads = 17, kStartTime = 19;
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 2), ' ');
  if (fields.size() <= kStartTime) return std::nullopt;
  const bool exited = fields[kState] == "X" || (fields[kState] == "Z" && fields[kThreads] == "1");
  if (exited) return std::nullopt;
  return ProcessId{pid, parse_unsigned(fields[kStartTime]).value_or(0), current_boot_id()};
}

ProcessId ProcessId::self() {
  const auto id = of(::getpid());
  if (!id) fail(ErrorCode::kFailed, "/proc is not mounted");
  return *id;
}

ProcessId ProcessId::parse(std::string_view text) {
  const auto parts = split(text, '/');
  if (parts.size() == 3) {
    const auto pid = parse_unsigned(parts[0]);
    const auto start = parse_unsigned(parts[1]);
    if (pid && start && *pid <= INT_MAX) return {static_cast<pid_t>(*pid), *start, std::string(parts[2])};
  }
  fail(ErrorCode::kDamaged, "'{}' does not name a process", text);
}

std::string ProcessId::to_string() const { return fmt::format("{}/{}/{}", pid, start_ticks, boot_id); }

UniqueFd ProcessId::open() const {
  UniqueFd pidfd(pidfd_open(pid));
  const int error = errno;
  if (!alive()) return {};
  if (!pidfd) throw system_error(error, fmt::format("watching process {}", pid));
  return pidfd;
}

void ProcessId::kill() const {
  if (const UniqueFd pidfd = open()) pidfd_signal(pidfd.get(), SIGKILL);
}

void ProcessId::kill_and_wait(Deadline deadline) const {
  const UniqueFd pidfd = open();
  if (!pidfd) return;
  pidfd_signal(pidfd.get(), SIGKILL);
  if (!wait_readable(pidfd.get(), deadline)) fail(ErrorCode::kRetry, "process {} has not ended yet", pid);
}

Child::Child(const SpawnOptions& options) {
  if (options.die_with_parent) lifeline_ = make_socket_pair();
  Launch launch(options, {lifeline_.first.get(), lifeline_.second.get()});
  pid_ = options.fork ? options.fork() : ::fork();
  if (pid_ < 0) fail_errno("starting {}", options.program.native());
  if (pid_ == 0) launch.exec();
  ScopeExit abandon([&] {
    ::kill(pid_, SIGKILL);
    reap(pid_);
  });
  pidfd_ = checked_fd(pidfd_open(pid_), "watching a child process (this needs Linux 5.3)");
  launch.await_exec();
  abandon.dismiss();
}

Child::~Child() {
  if (!pidfd_ || status_) return;
  signal(SIGKILL);
  lifeline_ = {};
  reap(pid_);
}

void Child::signal(int number) const { pidfd_signal(pidfd_.get(), number); }

std::optional<int> Child::wait(Deadline deadline) {
  if (!status_ && wait_readable(pidfd_.get(), deadline)) status_ = reap(pid_);
  return status_;
}

void spawn_detached(const SpawnOptions& options) {
  Launch launch(options);
  const std::vector<UniqueFd> cgroups = open_background_cgroups();
  const pid_t middle = ::fork();
  if (middle < 0) fail_errno("starting {}", options.program.native());
  if (middle == 0) {
    ::setsid();
    const pid_t child = ::fork();
    if (child < 0) launch.give_up(errno);
    if (child > 0) ::_exit(0);
    for (const UniqueFd& members : cgroups) {
      [[maybe_unused]] const ssize_t moved = ::write(members.get(), "0", 1);
    }
    if (options.directory.empty() && ::chdir("/") != 0) launch.give_up(errno);
    launch.exec();
  }
  reap(middle);
  launch.await_exec();
}

ProgramResult run_program(const Path& program, const std::vector<std::string>& arguments, Deadline deadline) {
  const UniqueFd output = make_memory_file("output");
  Child child({.program = program, .arguments = arguments, .fds = {-1, output.get(), output.get()}});
  const auto status = child.wait(deadline);
  if (!status) fail(ErrorCode::kRetry, "{} did not finish in time", program.native());
  ::lseek(output.get(), 0, SEEK_SET);
  return {*status, read_to_end(output.get(), "the output of " + program.native(), 64 * kMiB)};
}

void replace_process(const Path& program, const std::vector<std::string>& arguments) {
  const std::vector<std::string> words = command_line(program, arguments);
  ::execv(program.c_str(), pointers_to(words).data());
  fail_errno("running {}", program.native());
}

std::optional<Path> find_program(std::string_view word, const Environment& environment) {
  std::vector<Path> candidates;
  if (word.find('/') != std::string_view::npos) {
    candidates.emplace_back(word);
  } else {
    std::string search = environment.value("PATH");
    if (search.empty()) search = "/usr/local/bin:/usr/bin:/bin";
    for (const auto folder : split(search, ':')) candidates.push_back(Path(folder) / word);
  }
  const auto found = std::find_if(candidates.begin(), candidates.end(), is_executable);
  if (found == candidates.end()) return std::nullopt;
  return std::filesystem::absolute(*found);
}

std::optional<Path> find_bundled_or_in_path(std::string_view name) {
  const Path bundled = installation_prefix() / "libexec/aenv/bundled" / name;
  return is_executable(bundled) ? bundled : find_program(name);
}

Path installation_prefix() {
  const Path folder = own_folder();
  const bool is_nested = folder.native().ends_with("/libexec/aenv") || folder.native().ends_with("/lib/aenv");
  return is_nested ? folder.parent_path().parent_path() : folder.parent_path();
}

std::optional<Path> find_companion(std::string_view name) {
  const Path prefix = installation_prefix();
  for (const Path& place : {own_folder(), prefix / "libexec/aenv", prefix / "bin"}) {
    if (path_exists(place / name)) return place / name;
  }
  return std::nullopt;
}

Path companion(std::string_view name) {
  const auto path = find_companion(name);
  if (!path) fail(ErrorCode::kFailed, "{} is missing from this installation; install aenv again", name);
  return *path;
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void serialize(Codec& codec, ProcessId& process) {
  codec.as_text(
      process, [](const ProcessId& value) { return value.to_string(); }, ProcessId::parse);
}

}  // namespace aenv
