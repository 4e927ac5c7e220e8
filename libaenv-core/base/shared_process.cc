#include "base/shared_process.h"

#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "base/environment.h"

namespace aenv {
namespace {

// The last two folders are where NixOS keeps programs.
constexpr const char* kStandardPath =
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/wrappers/bin:/run/current-system/"
    "sw/bin";

// The limits that could fail a write, an allocation or a thread, or end the process. The most harmful come
// first.
constexpr std::array kLimits{RLIMIT_FSIZE,  RLIMIT_CPU,   RLIMIT_AS,     RLIMIT_DATA,
                             RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_MEMLOCK};
// The kernel's defaults. The soft limit of the stack is also the stack size of each new thread.
constexpr rlim_t kStackBytes = 8 * kMiB;
constexpr rlim_t kMaxDescriptors = 1 << 20;
constexpr int kIoPriorityOfProcess = 1;  // IOPRIO_WHO_PROCESS

// The program may need LD_LIBRARY_PATH to be loaded at all, and a build with ThreadSanitizer needs
// TSAN_OPTIONS.
bool is_passed_on(std::string_view name) {
  return is_setting_variable(name) || name == "LD_LIBRARY_PATH" || name == "TSAN_OPTIONS";
}

// Raises the hard limit to `wanted` if we may, and sets the soft one as near to `wanted` as the hard allows.
void reset_limit(decltype(RLIMIT_AS) resource, rlim_t wanted) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0) return;
  const rlimit raised{wanted, std::max(wanted, limit.rlim_max)};
  if (::setrlimit(resource, &raised) == 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(resource, &limit);
}

// Runs between fork and exec. Each step is skipped where the kernel refuses it.
void reset_attributes() {
  for (const auto resource : kLimits)
    reset_limit(resource, resource == RLIMIT_NOFILE ? kMaxDescriptors : RLIM_INFINITY);
  reset_limit(RLIMIT_STACK, kStackBytes);
  reset_limit(RLIMIT_CORE, 0);
  ::umask(077);
  const sched_param normal{};
  ::sched_setscheduler(0, SCHED_OTHER, &normal);
  ::setpriority(PRIO_PROCESS, 0, 0);
  ::syscall(SYS_ioprio_set, kIoPriorityOfProcess, 0, 0);
  cpu_set_t all_processors;
  std::memset(&all_processors, 0xff, sizeof all_processors);
  ::sched_setaffinity(0, sizeof all_processors, &all_processors);
  // CI runners mark a job's processes as the first to be killed when memory runs out.
  const UniqueFd score(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t written = ::write(score.get(), "0", 1);
}

// A process's hard limits in the order of kLimits, and then its priority. A larger number is less
// restrictive. The list is empty if there is no such process.
std::vector<uint64_t> hard_limits_of(pid_t pid) {
  std::vector<uint64_t> limits;
  for (const auto resource : kLimits) {
    rlimit limit{};
    if (::prlimit(pid, resource, nullptr, &limit) != 0) return {};
    limits.push_back(limit.rlim_max);
  }
  // A raised priority counts as the usual one, since spawn_shared does not pass it on.
  const int niceness = std::max(::getpriority(PRIO_PROCESS, static_cast<id_t>(pid)), 0);
  limits.push_back(static_cast<uint64_t>(NZERO - niceness));
  return limits;
}

std::string home_of_account() {
  std::array<char, 4 * kKiB> buffer{};
  passwd entry{};
  passwd* found = nullptr;
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

}  // namespace

void spawn_shared(SpawnOptions options) {
  const Environment chosen(options.environment);
  if (chosen.value("PATH").empty()) options.environment.emplace_back(kStandardPath);
  options.environment.push_back("HOME=" + home_of_account());
  for (std::string& entry : Environment().filtered(is_passed_on).entries())
    options.environment.push_back(std::move(entry));
  options.inherit_environment = false;
  options.prepare = [] { return reset_attributes(), 0; };
  spawn_detached(options);
}

SpawnOptions with_own_path(SpawnOptions options) {
  if (const std::string path = Environment().value("PATH"); !path.empty())
    options.environment.push_back("PATH=" + path);
  return options;
}

bool has_tighter_limits_than_ours(pid_t pid) {
  const std::vector<uint64_t> theirs = hard_limits_of(pid);
  return !theirs.empty() && theirs < hard_limits_of(0);
}

}  // namespace aenv
