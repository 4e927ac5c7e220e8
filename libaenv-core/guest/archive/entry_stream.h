#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace aenv::guest {

// What an archive says about one of its entries. None of it has been checked.
struct TarHeader {
  std::string name;
  std::optional<std::string> hard_link;  // the earlier entry that this one is another name for
  std::string link_target;               // of a symbolic link
  mode_t mode = 0;                       // includes the file type, which is S_IFREG for a hard link
  uid_t uid = 0;
  gid_t gid = 0;
  dev_t device = 0;
  timespec modified{};
  uint64_t size_bytes = 0;
  std::vector<std::pair<std::string, std::string>> extended_attributes;

  [[nodiscard]] bool is_folder() const { return S_ISDIR(mode); }
  [[nodiscard]] bool has_content() const { return S_ISREG(mode) && !hard_link; }
};

// The entries that an Extractor unpacks: those of a tar archive, or those of a sync.
class EntryStream {
 public:
  struct Piece {
    uint64_t offset_bytes = 0;
    ByteView bytes;  // valid until the next call
  };

  virtual ~EntryStream() = default;
  virtual std::optional<TarHeader> next_header() = 0;
  // Returns the next piece of the entry's content. Pieces come in order of offset, and lie within the entry's
  // size. The gaps between pieces are holes.
  virtual std::optional<Piece> next_piece() = 0;
};

}  // namespace aenv::guest
