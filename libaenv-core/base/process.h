#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.h"
#include "base/file.h"

namespace aenv {

// Identifies one process permanently. A PID alone may be reused, and means nothing after a reboot.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_ticks = 0;
  std::string boot_id;

  // Returns nullopt if there is no such process, or it has exited.
  static std::optional<ProcessId> of(pid_t pid);
  static ProcessId self();
  // The inverse of to_string. Anything else is kDamaged.
  static ProcessId parse(std::string_view text);

  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] bool alive() const { return of(pid) == *this; }
  // Returns a pidfd, which polls readable once the process has exited. The descriptor is empty if the process
  // has exited already.
  [[nodiscard]] UniqueFd open() const;
  void kill() const;
  // Sends SIGKILL, then waits until the process is gone. A passed deadline is kRetry.
  void kill_and_wait(Deadline deadline) const;

  bool operator==(const ProcessId&) const = default;
};

struct SpawnOptions {
  Path program;
  std::vector<std::string> arguments;    // without argv[0]
  std::vector<std::string> environment;  // "KEY=VALUE", added to ours
  // The child's descriptor N is fds[N], or /dev/null for -1. It gets 0, 1 and 2 in any case, and no others.
  std::vector<int> fds;
  Path directory;  // the child's working directory; if empty, it inherits ours
  // If set, the child gets SIGKILL when the calling thread ends. This is only for the class Child.
  bool die_with_parent = false;
  // Runs in the child after fork, so it may make only async-signal-safe calls. Returns an errno, or 0.
  std::function<int()> prepare;
  // If set, the class Child calls this in place of fork(2).
  std::function<pid_t()> fork;
  // If false, the child gets only the variables in `environment`.
  bool inherit_environment = true;
};

// A child process, with default signal handling. It is killed and reaped on destruction.
class Child {
 public:
  // Throws if the program cannot be run.
  explicit Child(const SpawnOptions& options);
  Child(Child&&) noexcept = default;
  Child& operator=(Child&&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  // Polls readable once the child has exited.
  [[nodiscard]] int pidfd() const { return pidfd_.get(); }
  void signal(int number) const;
  // Returns the exit status as a shell gives it (128+N for signal N), or nullopt if the deadline passed
  // first.
  std::optional<int> wait(Deadline deadline = Deadline::never());

 private:
  pid_t pid_;
  UniqueFd pidfd_;
  std::optional<int> status_;
  // With die_with_parent, a pair of sockets that only the parent holds. The kernel kills the child when they
  // close.
  std::pair<UniqueFd, UniqueFd> lifeline_;
};

// Starts a background process that outlives the caller: not its child, in a session of its own, in "/" unless
// a directory is given, and outside the caller's cgroup where the host allows.
void spawn_detached(const SpawnOptions& options);

struct ProgramResult {
  int status;
  std::string output;  // stdout and stderr together
};
// Runs a program with no input until it exits. A passed deadline kills it, and is kRetry.
ProgramResult run_program(const Path& program, const std::vector<std::string>& arguments, Deadline deadline);

// Replaces this process with `program`, by execv(2).
[[noreturn]] void replace_process(const Path& program, const std::vector<std::string>& arguments);

// Looks a word up in PATH as a shell would; a word with a slash is taken as a path. The result is absolute.
std::optional<Path> find_program(std::string_view word, const Environment& environment = {});
// Finds a third-party program: the copy that came with this installation, else the one in PATH.
std::optional<Path> find_bundled_or_in_path(std::string_view name);
// The folder that holds this installation's bin/ and libexec/.
Path installation_prefix();
// Finds a file that was installed with the running program, in the installation's bin/ or libexec/aenv/.
std::optional<Path> find_companion(std::string_view name);
// Like find_companion, but throws if the file is missing.
Path companion(std::string_view name);

// Raises the soft limit on open descriptors to the hard limit. Daemons, and commands that fork many VMs, need
// more than the usual soft limit.
void raise_descriptor_limit();

class Codec;
void serialize(Codec& codec, ProcessId& process);

}  // namespace aenv
