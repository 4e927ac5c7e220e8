#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/json_fwd.h"

namespace aenv::vmm {

// A client of QEMU's monitor protocol. If QEMU goes away, the Error is kDisconnected, and if it refuses a
// command, kVmmRefused.
class Qmp {
 public:
  explicit Qmp(UniqueFd socket);

  // Sends a command without waiting: the next `execute` reports its failure. This saves a round trip.
  void post(std::string_view command, const Json& arguments, Deadline deadline);
  Json execute(std::string_view command, const Json& arguments, Deadline deadline);
  // Has a QEMU that was started with "-incoming defer" load a saved state, and waits for that. `socket` is
  // the other end of QEMU's descriptor `their_fd`: from version 11 on, QEMU takes no file there.
  void load_state(int their_fd, UniqueFd socket, ByteView state, Deadline deadline);
  // Waits until a migration, in or out, has completed. Needs the "events" capability.
  void await_migration(Deadline deadline);

 private:
  Json receive(Deadline deadline);

  UniqueFd socket_;
  std::string unread_;
  uint64_t last_id_ = 0;
  uint64_t first_awaited_id_ = 1;
  std::string migration_status_;
};

}  // namespace aenv::vmm
