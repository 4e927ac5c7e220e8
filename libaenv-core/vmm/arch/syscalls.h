#pragma once

#include <linux/audit.h>
#include <sys/syscall.h>

#include <array>
#include <cstdint>

// What the seccomp filter must know of this architecture's system calls.
namespace aenv::arch {

// The filter refuses calls of any other table, such as the 32-bit one, whose numbers mean other things.
constexpr uint32_t kAuditArch = AUDIT_ARCH_X86_64;

// The calls that a VMM may make and that not every architecture has. Most are older forms of generic calls.
constexpr auto kOwnAllowedSyscalls = std::to_array<uint32_t>(
    {SYS_open, SYS_dup2, SYS_pipe, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_unlink, SYS_poll,
     SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_time, SYS_vfork, SYS_arch_prctl, SYS_getpgrp});

// The allowed calls that open a file by its path.
struct OpenSyscall {
  uint32_t number;
  uint32_t flags_argument;  // counted from 0
};
constexpr auto kOpenSyscalls = std::to_array<OpenSyscall>({{SYS_open, 1}, {SYS_openat, 2}});

}  // namespace aenv::arch
