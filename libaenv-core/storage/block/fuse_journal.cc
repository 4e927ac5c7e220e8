#include "storage/block/fuse_journal.h"

#include <linux/fuse.h>

#include "base/file.h"

namespace aenv::block::fuse {
namespace {

constexpr const char* kName = "the journal of FUSE requests";
// FUSE numbers an interrupt by setting this bit in the number of the request that it interrupts.
constexpr uint64_t kInterruptBit = 1;

// Probes a request by replying to its interrupt. That reply changes nothing, and fails only if the kernel is
// no longer waiting for the request.
bool is_unanswered(int connection, uint64_t unique) {
  const fuse_out_header reply{sizeof reply, 0, unique | kInterruptBit};
  return ::write(connection, &reply, sizeof reply) == sizeof reply;
}

}  // namespace

Journal::Journal(int file, size_t slot_bytes)
    : file_(checked_fd(::fcntl(file, F_DUPFD_CLOEXEC, 0), kName)), slot_bytes_(slot_bytes) {
  const uint64_t count = std::max<uint64_t>(size_of(file, kName) / slot_bytes, 1);
  while (slots_.size() < count) map_next_slot();
}

void Journal::map_next_slot() {
  const uint64_t offset_bytes = slots_.size() * slot_bytes_;
  const uint64_t end_bytes = offset_bytes + slot_bytes_;
  if (size_of(file_.get(), kName) < end_bytes && ::ftruncate(file_.get(), static_cast<off_t>(end_bytes)) != 0)
    fail_errno("growing {}", kName);
  slots_.push_back(Mapping::of_file(file_.get(), offset_bytes, slot_bytes_, PROT_READ | PROT_WRITE));
  free_.reserve(slots_.capacity());  // so that giving a slot back cannot fail
  free_.push_back(slots_.back().bytes());
}

Journal::Slot Journal::lend(MutableBytes slot, size_t length_bytes) {
  return {new MutableBytes(slot.first(length_bytes)), [this, slot](const MutableBytes* lent) {
            delete lent;
            const std::scoped_lock lock(mutex_);
            free_.push_back(slot);
          }};
}

Journal::Slot Journal::take_slot() {
  std::unique_lock lock(mutex_);
  try {
    if (free_.empty()) map_next_slot();
  } catch (const Error&) {
    return nullptr;
  }
  const MutableBytes slot = free_.back();
  free_.pop_back();
  lock.unlock();
  return lend(slot, slot.size());
}

std::vector<Journal::Slot> Journal::take_unanswered(int connection) {
  std::vector<Slot> unanswered;
  std::erase_if(free_, [&](MutableBytes slot) {
    fuse_in_header header{};
    std::memcpy(&header, slot.data(), sizeof header);
    const bool is_request =
        header.unique != 0 && (header.unique & kInterruptBit) == 0 && header.len <= slot.size();
    if (!is_request || !is_unanswered(connection, header.unique)) return false;
    unanswered.push_back(lend(slot, header.len));
    return true;
  });
  return unanswered;
}

}  // namespace aenv::block::fuse
