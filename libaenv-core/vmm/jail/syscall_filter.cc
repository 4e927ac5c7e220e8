#include "vmm/jail/syscall_filter.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "vmm/arch/syscalls.h"

// The filter is written directly in BPF, because loading libseccomp and compiling a filter with it would take
// longer than the rest of the confinement takes.
namespace aenv::vmm {
namespace {

// The calls that every architecture has; arch::kOwnAllowedSyscalls has the others.
// io_uring is absent on purpose: the filter never sees the operations that it carries out.
// clang-format off
constexpr auto kAllowed = std::to_array<uint32_t>({
    // Descriptors and files.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_openat, SYS_close, SYS_close_range, SYS_lseek, SYS_fcntl, SYS_flock, SYS_dup, SYS_dup3,
    SYS_pipe2, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_fstat, SYS_newfstatat,
    SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getdents64, SYS_getcwd,
    SYS_chdir, SYS_umask, SYS_memfd_create, SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_cancel,
    SYS_io_getevents,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync, SYS_membarrier,
    // Waiting and time.
    SYS_futex, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_eventfd2, SYS_signalfd4, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_nanosleep,
    SYS_clock_nanosleep, SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_sched_yield,
    SYS_restart_syscall,
    // Using sockets that are already open.
    SYS_listen, SYS_accept, SYS_accept4, SYS_shutdown, SYS_sendto, SYS_sendmsg,
    SYS_recvfrom, SYS_recvmsg, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    // Receiving signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait,
    SYS_rt_sigsuspend, SYS_sigaltstack,
    // The process itself. The program may be a script that starts the VMM.
    SYS_execve, SYS_wait4, SYS_exit, SYS_exit_group, SYS_prctl, SYS_seccomp, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid,
    SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getrlimit, SYS_getrusage, SYS_sched_getaffinity, SYS_getcpu,
    SYS_getrandom, SYS_sysinfo, SYS_uname,
});
// clang-format on

constexpr uint32_t kNamespaceFlags =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
constexpr uint32_t kSocketTypeMask = 0xf;
// The groups of ioctl(2) requests for KVM, terminals and TUN, userfaultfd, and block devices. Those of
// filesystems are absent, since some change a file through a descriptor that is open only for reading.
constexpr auto kIoctlGroups = std::to_array<uint32_t>({0xae00, 0x5400, 0xaa00, 0x1200});
constexpr uint32_t kIoctlGroupMask = 0xff00;

constexpr sock_filter kAllow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
constexpr sock_filter kRefuse = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS);
constexpr sock_filter kRefuseIoctl = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY);

constexpr sock_filter load(uint32_t offset) { return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset); }
constexpr sock_filter skip_unless_equal(uint32_t value, size_t count) {
  return BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, static_cast<uint8_t>(count));
}

}  // namespace

void SyscallFilter::add_rule(uint32_t call, std::initializer_list<Condition> conditions,
                             sock_filter verdict) {
  constexpr size_t kInstructionsPerCondition = 3;
  size_t left = conditions.size() * kInstructionsPerCondition + 1;
  program_.insert(program_.end(), {load(offsetof(seccomp_data, nr)), skip_unless_equal(call, left)});
  for (const Condition& condition : conditions) {
    left -= kInstructionsPerCondition;
    const size_t offset = offsetof(seccomp_data, args) + condition.argument * sizeof(uint64_t);
    program_.insert(program_.end(),
                    {load(static_cast<uint32_t>(offset)), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, condition.mask),
                     skip_unless_equal(condition.value, left)});
    if (condition.value_is_own_pid) own_pid_places_.push_back(program_.size() - 1);
  }
  program_.push_back(verdict);
}

void SyscallFilter::add_file_rules() {
  for (const auto& [call, flags] : arch::kOpenSyscalls) {
    // Before Linux 6.2, Landlock lets O_RDONLY | O_TRUNC empty any file that may be read.
    add_rule(call, {{flags, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC}}, kRefuse);
    // The access mode O_ACCMODE is neither for reading nor for writing, so Landlock allows it on any file.
    add_rule(call, {{flags, O_ACCMODE, O_ACCMODE}}, kRefuse);
  }
  for (const uint32_t group : kIoctlGroups) add_rule(SYS_ioctl, {{1, group, kIoctlGroupMask}}, kAllow);
  add_rule(SYS_ioctl, {}, kRefuseIoctl);
  // A lease on a shared file would make other VMMs wait to open it.
  add_rule(SYS_fcntl, {{1, F_SETLEASE}}, kRefuse);
}

// Only Unix stream sockets are allowed, because a datagram can be sent to any address without connect(2).
void SyscallFilter::add_socket_rules(const Options& options) {
  for (const uint32_t call : std::to_array<uint32_t>({SYS_socket, SYS_socketpair}))
    add_rule(call, {{0, AF_UNIX}, {1, SOCK_STREAM, kSocketTypeMask}}, kAllow);
  if (options.may_connect) add_rule(SYS_connect, {}, kAllow);
  if (options.may_bind) add_rule(SYS_bind, {}, kAllow);
}

void SyscallFilter::add_signal_rules(const Options& options) {
  if (options.may_name_any_process) {
    add_rule(SYS_tgkill, {}, kAllow);
    add_rule(SYS_tkill, {}, kAllow);
    return;
  }
  add_rule(SYS_tgkill, {{.argument = 0, .value_is_own_pid = true}}, kAllow);
  // The kernel sends a descriptor's owner any signal that F_SETSIG names, so the process may make only itself
  // the owner.
  add_rule(SYS_fcntl, {{1, F_SETOWN}, {.argument = 2, .value_is_own_pid = true}}, kAllow);
  add_rule(SYS_fcntl, {{1, F_SETOWN}}, kRefuse);
  add_rule(SYS_fcntl, {{1, F_SETOWN_EX}}, kRefuse);
}

SyscallFilter::SyscallFilter(Options options)
    : program_{load(offsetof(seccomp_data, arch)),
               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, arch::kAuditArch, 1, 0), kRefuse} {
  add_file_rules();
  add_socket_rules(options);
  add_signal_rules(options);
  add_rule(SYS_clone, {{0, 0, kNamespaceFlags}}, kAllow);
  add_rule(SYS_prlimit64, {{0, 0}}, kAllow);
  add_rule(SYS_userfaultfd, {{0, UFFD_USER_MODE_ONLY, UFFD_USER_MODE_ONLY}}, kAllow);
  program_.push_back(load(offsetof(seccomp_data, nr)));
  // The kernel works out once which calls always pass, so their order costs nothing later.
  static_assert(kAllowed.size() + arch::kOwnAllowedSyscalls.size() <= UINT8_MAX);
  std::vector<uint32_t> allowed(kAllowed.begin(), kAllowed.end());
  allowed.insert(allowed.end(), arch::kOwnAllowedSyscalls.begin(), arch::kOwnAllowedSyscalls.end());
  auto to_allow = static_cast<uint8_t>(allowed.size());
  for (const uint32_t call : allowed)
    program_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, to_allow--, 0));
  program_.insert(program_.end(), {kRefuse, kAllow});
}

bool SyscallFilter::install() {
  for (const size_t place : own_pid_places_) program_[place].k = static_cast<uint32_t>(::syscall(SYS_getpid));
  const sock_fprog program{static_cast<unsigned short>(program_.size()), program_.data()};
  return ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace aenv::vmm
