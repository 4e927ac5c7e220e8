// Preloaded into our programs by scripts/stress/faults. The calls that publish or remove something are steps.
// While the folder $FAULTS has a file "plan" with "NUMBER ACTION", all processes together count their steps
// in "steps" there, a line each, and the step with that number meets the action:
//
//   kill   its process is killed just before it
//   eio    it fails with EIO
//   full   the tmpfs at $FAULTS_DISK shrinks to what it holds, just before it
//
// A process holds the plan locked from reading it until the action is over. Whoever withdraws the plan under
// an exclusive lock therefore finds every fault in "steps", and none can come later.

#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kLineBytes = 128;

int open_control(const char* name, int flags) {
  const char* folder = std::getenv("FAULTS");
  char path[4096];
  if (folder == nullptr || std::snprintf(path, sizeof path, "%s/%s", folder, name) < 0) return -1;
  return ::open(path, flags | O_CLOEXEC);
}

void fill_disk() {
  const char* disk = std::getenv("FAULTS_DISK");
  struct statfs status {};
  char options[96];
  // Others may be writing, and it cannot shrink below what it holds.
  for (unsigned long spare = 0; disk != nullptr && spare < 1000 && ::statfs(disk, &status) == 0; ++spare) {
    std::snprintf(options, sizeof options, "nr_blocks=%lu,nr_inodes=%lu", status.f_blocks - status.f_bfree,
                  status.f_files - status.f_ffree + spare);
    if (::mount(nullptr, disk, nullptr, MS_REMOUNT, options) == 0) return;
  }
  std::abort();
}

// True if the call is to fail.
bool follow_plan(int plan, const char* call, const char* path, int fd) {
  char text[32] = {};
  const bool planned = ::read(plan, text, sizeof text - 1) > 0;
  char* action = nullptr;
  const long number = std::strtol(text, &action, 10);

  char target[4096] = {};
  char line[kLineBytes + 1];
  std::snprintf(line, sizeof line, "/proc/self/fd/%d", fd);
  if (path == nullptr) path = ::readlink(line, target, sizeof target - 1) > 0 ? target : "";
  const size_t length = std::strlen(path);
  std::snprintf(line, sizeof line, "%-20.20s %-10.10s %-95.95s\n", program_invocation_short_name, call,
                path + (length > 95 ? length - 95 : 0));
  const int steps = open_control("steps", O_WRONLY | O_APPEND);
  const bool is_due = planned && ::write(steps, line, kLineBytes) == kLineBytes &&
                      ::lseek(steps, 0, SEEK_CUR) == number * kLineBytes;
  ::close(steps);
  if (!is_due) return false;
  if (std::strstr(action, "kill") != nullptr) ::kill(::getpid(), SIGKILL);
  if (std::strstr(action, "full") != nullptr) fill_disk();
  return std::strstr(action, "eio") != nullptr;
}

bool step(const char* call, const char* path, int fd = -1) {
  const int plan =
      std::strncmp(program_invocation_short_name, "aenv", 4) == 0 ? open_control("plan", O_RDONLY) : -1;
  if (plan < 0) return false;
  while (::flock(plan, LOCK_SH) != 0 && errno == EINTR) {
  }
  struct stat status {};
  const bool fails = ::fstat(plan, &status) == 0 && status.st_nlink > 0 && follow_plan(plan, call, path, fd);
  ::flock(plan, LOCK_UN);  // a child that another thread has just started would keep the lock
  ::close(plan);
  errno = EIO;
  return fails;
}

template <typename... Arguments>
int pass_on(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

bool is_there(const char* path) { return ::faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0; }

}  // namespace

extern "C" {

// A shared process is started with an environment of its own, and must meet faults too.
int execve(const char* path, char* const* words, char* const* environment) noexcept {
  constexpr size_t kMaxEntries = 1024;
  char* entries[kMaxEntries + 1] = {};
  size_t count = 0;
  for (; environment[count] != nullptr && count < kMaxEntries; ++count) entries[count] = environment[count];
  for (char** entry = environ;
       *entry != nullptr && count < kMaxEntries && std::strstr(path, "/aenv-") != nullptr; ++entry) {
    if (std::strncmp(*entry, "LD_PRELOAD=", 11) == 0 || std::strncmp(*entry, "FAULTS", 6) == 0)
      entries[count++] = *entry;
  }
  return static_cast<int>(::syscall(SYS_execve, path, words, entries));
}

int fsync(int fd) { return step("fsync", nullptr, fd) ? -1 : pass_on("fsync", fd); }
int fdatasync(int fd) { return step("fdatasync", nullptr, fd) ? -1 : pass_on("fdatasync", fd); }
int rename(const char* from, const char* to) noexcept {
  return step("rename", to) ? -1 : pass_on("rename", from, to);
}
int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  return step("rename", to) ? -1 : pass_on("renameat2", from_folder, from, to_folder, to, flags);
}
int link(const char* from, const char* to) noexcept {
  return step("link", to) ? -1 : pass_on("link", from, to);
}
int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return step("link", to) ? -1 : pass_on("linkat", from_folder, from, to_folder, to, flags);
}
int unlink(const char* path) noexcept {
  return is_there(path) && step("unlink", path) ? -1 : pass_on("unlink", path);
}
int remove(const char* path) noexcept {
  return is_there(path) && step("unlink", path) ? -1 : pass_on("remove", path);
}
}
