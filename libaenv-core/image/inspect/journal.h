#pragma once

#include <functional>
#include <map>

#include "base/bytes.h"

namespace aenv::inspect {

// Where a journal holds the newest committed copy of a filesystem block.
struct JournalCopy {
  uint32_t journal_block;
  // Whether the real block begins with the journal's magic number. The journal's copy then has zeros in its
  // place.
  bool escaped;
};
constexpr uint32_t kJournalMagic = 0xC03B3998;

struct JournalFile {
  uint32_t block_bytes;
  uint64_t block_count;
  std::function<void(uint32_t block, MutableBytes buffer)> read_block;
};

// Returns the blocks that mounting would replay from an ext4 journal, keyed by filesystem block. They are the
// blocks of every committed transaction, except those that were revoked. libext2fs cannot replay a journal,
// since that code is private to e2fsck.
std::map<uint64_t, JournalCopy> replay_journal(const JournalFile& journal);

}  // namespace aenv::inspect
