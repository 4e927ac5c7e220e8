#pragma once

#include <sys/stat.h>

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

struct archive;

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

// Reads a tar archive from a descriptor, in bounded memory. A malformed archive is kDamaged.
class TarStream {
 public:
  enum class Compression : uint8_t { kNone, kGzipOrNone };
  struct Piece {
    uint64_t offset_bytes = 0;
    ByteView bytes;  // valid until the next call
  };

  // `what` names the archive in errors.
  TarStream(int input, Compression compression, std::string what);
  TarStream(const TarStream&) = delete;
  TarStream& operator=(const TarStream&) = delete;

  std::optional<TarHeader> next_header();
  // Returns the next piece of the entry's content. Pieces come in order of offset, and lie within the entry's
  // size. The gaps between pieces are holes.
  std::optional<Piece> next_piece();

 private:
  using Archive = std::unique_ptr<archive, int (*)(archive*)>;

  size_t fill_buffer();
  [[noreturn]] void fail_reading(archive* from) const;

  const int input_;
  const std::string what_;
  std::vector<std::byte> buffer_;
  std::exception_ptr failure_;            // from fill_buffer, which may not throw through libarchive
  std::optional<uint64_t> header_bytes_;  // counted while a header is being read
  uint64_t size_bytes_ = 0;
  uint64_t position_bytes_ = 0;
  bool in_entry_ = false;
  Archive decompressor_;
  Archive tar_;
};

}  // namespace aenv::guest
