#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/fd.h"
#include "base/mapping.h"

// Lets one daemon answer the FUSE requests that another daemon had read when it was killed. Before Linux 6.9
// the kernel cannot send a request twice, so without the journal the process that made the request would wait
// for ever.
//
// The journal is a file in memory that the keeper holds open. It is an array of slots. The kernel copies each
// request straight into a slot, so there is no instant at which a request has been read and is not in the
// journal. The slot is not used again until the request has been answered. Nothing marks a request as
// answered: the successor asks the kernel which requests it still waits for.
namespace aenv::block::fuse {

// Thread-safe. A journal belongs to one connection, since it identifies requests by the kernel's numbers for
// them.
class Journal {
 public:
  // A buffer for one request. It is free again when the last copy of this pointer has gone.
  using Slot = std::shared_ptr<const MutableBytes>;

  // `file` must be empty, or be an earlier daemon's journal with slots of the same size.
  Journal(int file, size_t slot_bytes);

  // Returns a free slot. Returns null if all slots are in use and a resource limit of this process keeps the
  // file from growing.
  Slot take_slot();
  // The requests in the journal that the kernel still waits for, each trimmed to the request's length. Call
  // this before the first `take_slot`.
  std::vector<Slot> take_unanswered(int connection);

 private:
  void map_next_slot();
  Slot lend(MutableBytes slot, size_t length_bytes);

  const UniqueFd file_;
  const size_t slot_bytes_;
  // Keeps one thread from returning a slot to `free_` while another thread takes a slot.
  std::mutex mutex_;
  std::vector<Mapping> slots_;
  // The free slots. The last one was used most recently, so its pages are already resident.
  std::vector<MutableBytes> free_;
};

}  // namespace aenv::block::fuse
