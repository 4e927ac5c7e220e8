#pragma once

#include <sys/mount.h>

#include <string>

#include "base/error.h"
#include "base/file.h"

namespace aenv::guest {

// The flags for a filesystem that holds neither programs nor devices.
constexpr unsigned long kDataOnly = MS_NOSUID | MS_NODEV | MS_NOEXEC;

// Calls mount(2), and throws if it fails.
inline void attach(const std::string& source, const Path& target, const char* type, unsigned long flags,
                   const std::string& options = {}) {
  if (::mount(source.c_str(), target.c_str(), type, flags, options.c_str()) != 0) {
    fail_errno("mounting {}", target.native());
  }
}

}  // namespace aenv::guest
