#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/fd.h"
#include "base/mapping.h"

// Lets one daemon answer the FUSE requests that another had read when it was killed. Before Linux 6.9 the
// kernel cannot send a request twice, and its sender would wait for ever.
//
// The journal is a file in memory that the keeper holds open. It is an array of slots. The kernel copies each
// request straight into a slot, so there is no instant at which a request has been read and is not in the
// journal. The slot is not used again until the request has been answered. Nothing marks it as answered: the
// successor asks the kernel which requests it still waits for.
namespace aenv::block::fuse {

// Thread-safe. A journal belongs to one connection, since it identifies requests by the kernel's numbers for
// them.
class Journal {
 public:
  // A buffer for one request. It is free again when the last copy of this pointer has gone.
  using Slot = std::shared_ptr<const MutableBytes>;

  // `file` is empty, or was an earlier daemon's journal with slots of the same size.
  Journal(int file, size_t slot_bytes);

  // Null if all slots are in use, and a limit of this process's keeps the file from growing.
  Slot take_slot();
  // The requests in the journal that the kernel still waits for, each cut to its length. Call it first.
  std::vector<Slot> take_unanswered(int connection);

 private:
  void map_next_slot();
  Slot lend(MutableBytes slot, size_t length_bytes);

  const UniqueFd file_;
  const size_t slot_bytes_;
  std::mutex mutex_;  // a request may be answered on another thread than the one that takes the next slot
  std::vector<Mapping> slots_;
  std::vector<MutableBytes> free_;  // the last was used most recently, so its pages are in place
};

}  // namespace aenv::block::fuse
