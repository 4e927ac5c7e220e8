#pragma once

#include <functional>
#include <map>

#include "base/bytes.h"

namespace aenv::inspect {

// Where a journal holds the newest committed copy of a filesystem block.
struct JournalCopy {
  uint32_t journal_block;
  // The block begins with the journal's magic number, which the copy has as zeros.
  bool escaped;
};
constexpr uint32_t kJournalMagic = 0xC03B3998;

struct JournalFile {
  uint32_t block_bytes;
  uint64_t block_count;
  std::function<void(uint32_t block, MutableBytes buffer)> read_block;
};

// What mounting would write, by filesystem block: every committed transaction of an ext4 journal, less what
// was revoked. libext2fs cannot replay a journal, since that code is private to e2fsck.
std::map<uint64_t, JournalCopy> replay_journal(const JournalFile& journal);

}  // namespace aenv::inspect
