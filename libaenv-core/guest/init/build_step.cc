#include <grp.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "guest/init/account.h"
#include "guest/init/boot.h"
#include "guest/init/build_jobs.h"
#include "guest/init/build_paths.h"
#include "guest/init/module_folder.h"
#include "guest/init/mounts.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

// A step's mounts. The mount points that were made for them are removed afterwards, so that the layer holds
// no trace of them.
class Mounts {
 public:
  Mounts() = default;
  Mounts(const Mounts&) = delete;
  Mounts& operator=(const Mounts&) = delete;
  ~Mounts() {
    for (auto leftover = leftovers_.rbegin(); leftover != leftovers_.rend(); ++leftover) {
      leftover->is_mount ? ::umount2(leftover->path.c_str(), MNT_DETACH)
                         : std::remove(leftover->path.c_str());
    }
  }

  // `staging` is a folder in memory.
  void add(StepMount mount, const Path& staging) {
    mount.target = follow_links(mount.target);
    if (mount.kind == StepMount::Kind::kMemory) {
      make_mount_point(mount.target, true);
      attach("tmpfs", mount.target, "tmpfs", MS_NOSUID | MS_NODEV, mount.source);
    } else {
      const Path source = make_source(mount, staging);
      make_mount_point(mount.target, std::filesystem::is_directory(source));
      attach(source, mount.target, nullptr, MS_BIND);
    }
    leftovers_.push_back({mount.target, true});
  }

 private:
  struct Leftover {
    Path path;
    bool is_mount;
  };

  [[nodiscard]] Path make_source(const StepMount& mount, const Path& staging) const {
    const bool is_file = mount.kind == StepMount::Kind::kFile;
    Path source = is_file ? staging / std::to_string(leftovers_.size()) : Path(mount.source);
    if (path_exists(source)) return source;
    if (is_file) {
      write_all(open_file(source, O_WRONLY | O_CREAT, 0).get(), as_bytes(mount.source), mount.target);
    } else {
      make_directories(source);
    }
    if (::chown(source.c_str(), mount.uid, mount.gid) != 0 ||
        ::chmod(source.c_str(), mount.permissions) != 0) {
      fail_errno("{}", mount.target);
    }
    return source;
  }

  void make_mount_point(const Path& path, bool is_folder) {
    if (path_exists(path)) return;
    for (Path& folder : make_folders(is_folder ? path : path.parent_path(), 0755, std::nullopt))
      leftovers_.push_back({std::move(folder), false});
    if (is_folder) return;
    open_file(path, O_WRONLY | O_CREAT);
    leftovers_.push_back({path, false});
  }

  std::vector<Leftover> leftovers_;
};

void add_mounts(const std::vector<std::string>& encoded, Mounts& mounts) {
  // The folder is mounted twice: the first tmpfs holds the files that we bind-mount, and the second hides it
  // and gives the command an empty /dev/shm.
  const Path shared_memory = "/dev/shm";
  attach("tmpfs", shared_memory, "tmpfs", 0);
  const UniqueFd staging = open_file(shared_memory, O_PATH);
  attach("tmpfs", shared_memory, "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777");
  std::vector<StepMount> decoded;
  std::ranges::transform(encoded, std::back_inserter(decoded), agent::decode<StepMount>);
  std::ranges::stable_sort(decoded, {}, &StepMount::target);
  for (const StepMount& mount : decoded) mounts.add(mount, fd_path(staging.get()));
  // Mounts are made read-only last, since one mount point may have to be made within another mount.
  for (const StepMount& mount : decoded) {
    if (mount.read_only) attach("", mount.target, nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY);
  }
}

void set_environment(const std::vector<std::string>& entries, const Account& account) {
  std::array<char, HOST_NAME_MAX + 1> hostname{};
  ::gethostname(hostname.data(), hostname.size());
  ::clearenv();
  ::setenv("HOME", account.home.c_str(), 1);
  ::setenv("HOSTNAME", hostname.data(), 1);
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) ::setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 1);
  }
}

// Executes the step's command. It returns, with a shell's exit status, only if that fails.
int become_command(StepRequest request, const Account& account) {
  if (::chdir(request.working_dir.c_str()) != 0) fail_errno("working directory {}", request.working_dir);
  ::dup2(open_file("/dev/null", O_RDONLY).get(), STDIN_FILENO);
  // Owning the pipe lets the user open /dev/stdout.
  if (::fchown(STDOUT_FILENO, account.uid, account.gid) != 0 ||
      ::setgroups(account.groups.size(), account.groups.data()) != 0 || ::setgid(account.gid) != 0 ||
      ::setuid(account.uid) != 0) {
    fail_errno("becoming the user {}", request.user);
  }
  set_environment(request.env, account);
  std::vector<char*> argv(request.argv.size() + 1);
  std::ranges::transform(request.argv, argv.begin(), [](std::string& word) { return word.data(); });
  ::execvp(request.argv.at(0).c_str(), argv.data());
  const Error error = system_error(errno, request.argv[0]);
  write_all(STDOUT_FILENO, as_bytes(fmt::format("{}\n", error.what())), "stdout");
  return error.code() == ErrorCode::kNotFound ? kNotFound : kCannotExecute;
}

// Runs `work` in a child process, and returns its exit status as a shell would give it. Meanwhile it reaps
// any other child.
template <typename Work>
int in_child(Work&& work) {
  const pid_t child = ::fork();
  if (child < 0) fail_errno("starting the step");
  if (child == 0) {
    try {
      ::_exit(work());
    } catch (const Error& error) {
      ::dprintf(STDOUT_FILENO, "%s\n", error.what());
      ::_exit(kCannotExecute);
    }
  }
  int status = 0;
  for (pid_t ended = 0; ended != child;) {
    ended = ::wait(&status);
    if (ended < 0 && errno != EINTR) fail_errno("waiting for the step");
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

int run_step(const StepRequest& request) {
  ::dup2(STDOUT_FILENO, STDERR_FILENO);
  const Account account = find_account(request.user);
  make_folders(follow_links(request.working_dir), 0755, Owner{account.uid, account.gid});
  if (::unshare(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | (request.offline ? CLONE_NEWNET : 0)) != 0) {
    fail_errno("giving the step its own namespaces");
  }
  attach("", "/", nullptr, MS_REC | MS_SLAVE);
  if (request.offline) raise_loopback();
  ModuleFolder modules;
  // Any other step must find /lib/modules as its image has it, since it may list, copy or remove the folder.
  if (names_a_module_tool(request.argv)) modules.show();
  const ScopeExit hide_modules([&] { modules.hide(); });
  Mounts mounts;
  add_mounts(request.mounts, mounts);
  // When the first process of the namespace ends, the kernel ends all the others.
  return in_child([&] {
    attach("proc", "/proc", "proc", kDataOnly);
    return in_child([&] { return become_command(request, account); });
  });
}

}  // namespace aenv::guest
