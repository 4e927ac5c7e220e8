#pragma once

#include "guest/archive/entry_stream.h"
#include "guest/archive/listing.h"

namespace aenv::guest {

// Reads a file of a listing, and throws kRetry unless it is still the file that was listed. So a copy of
// several files shows them all as they were at the listing.
//
// A write within the same tick of the filesystem's clock as the one before leaves the file's times as they
// are. A file that has just changed is therefore read only after that tick. Any later write then shows in its
// times, and whoever remembers them can trust them.
class ListedFile {
 public:
  // Both arguments must outlast this object.
  ListedFile(const Path& top, const ListedEntry& entry);

  // Reads the next piece into `buffer`, and skips holes. The file is checked again when this returns nothing.
  std::optional<EntryStream::Piece> next_piece(MutableBytes buffer);

 private:
  [[noreturn]] void fail_reading() const;
  void check_unchanged() const;
  void find_data();

  const Path& top_;
  const ListedEntry& entry_;
  UniqueFd file_;
  uint64_t position_bytes_ = 0;
  uint64_t data_end_bytes_ = 0;
};

}  // namespace aenv::guest
