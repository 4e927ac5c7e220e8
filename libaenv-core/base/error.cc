#include "base/error.h"

#include <system_error>

#include "base/full_disk.h"

namespace aenv {
namespace {

const char* full_disk_advice = "; free some space on the host's disk";

}  // namespace

void blame_full_disks_on_guest() {
  full_disk_advice = "; free some space in the VM, or give it a larger disk";
}

void Error::add_context(std::string_view doing) { message_ = fmt::format("{}: {}", doing, message_); }

Error system_error(int error_number, std::string_view doing) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT;
  return {error_number == ENOENT ? ErrorKind::kNotFound : ErrorKind::kFailed,
          fmt::format("{}: {}{}", doing, std::generic_category().message(error_number),
                      full ? full_disk_advice : ""),
          error_number};
}

}  // namespace aenv
