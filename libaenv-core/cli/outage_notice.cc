#include "cli/outage_notice.h"

#include "cli/output.h"

namespace aenv::cli {

OutageNotice::OutageNotice(const Args& args, const vm::VmId& id) {
  if (args.is_remote()) return;
  watch_.emplace(args.store(), id, [id, was_waiting = false](const std::string& source) mutable {
    if (!std::exchange(was_waiting, !source.empty()) && was_waiting)
      print_message(fmt::format("VM {} is waiting for {}", id.text(), source));
  });
}

}  // namespace aenv::cli
