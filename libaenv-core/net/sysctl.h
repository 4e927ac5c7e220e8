#pragma once

#include "base/error.h"
#include "base/file.h"

// The sysctls of the calling thread's network namespace.
namespace aenv::net {

inline Path sysctl_path(const Path& name) { return "/proc/sys/net" / name; }

// A sysctl that does not exist is skipped: the kernel may lack IPv6, and a link may have gone.
inline void set_sysctl(const Path& name, int value) {
  if (const UniqueFd file = open_if_exists(sysctl_path(name), O_WRONLY))
    write_all(file.get(), as_bytes(std::to_string(value)), sysctl_path(name).native());
}

inline bool sysctl_is(const Path& name, int value) {
  return read_file_if_exists(sysctl_path(name)) == std::to_string(value) + "\n";
}

}  // namespace aenv::net
