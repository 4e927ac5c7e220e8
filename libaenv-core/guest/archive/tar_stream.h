#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "guest/archive/entry_stream.h"

struct archive;

namespace aenv::guest {

// Reads a tar archive from a descriptor, in bounded memory. A malformed archive is kDamaged.
class TarStream final : public EntryStream {
 public:
  enum class Compression : uint8_t { kNone, kGzipOrNone };

  // `what` names the archive in errors.
  TarStream(int input, Compression compression, std::string what);
  TarStream(const TarStream&) = delete;
  TarStream& operator=(const TarStream&) = delete;

  std::optional<TarHeader> next_header() override;
  std::optional<Piece> next_piece() override;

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
