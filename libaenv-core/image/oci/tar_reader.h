#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "image/ext4/file_attributes.h"

struct archive;

namespace aenv::image {

struct TarEntry {
  std::string path;  // the archive's bytes, in no particular encoding
  FileAttributes attributes;
  uint64_t size_bytes = 0;
  uint64_t content_offset_bytes = 0;  // in the archive
  bool hard_link = false;
  std::string link_target;
  uint64_t device_major = 0;
  uint64_t device_minor = 0;
};

// Reads ustar, pax and GNU archives without copying their content. Whatever is malformed is kDamaged.
class TarReader {
 public:
  // Each call returns the archive's next bytes, which stay valid until the next call. An empty result ends
  // the archive.
  using RunSource = std::function<ByteView()>;
  // Skips at most the given number of bytes after the last run, and returns how many it skipped.
  using Skipper = std::function<uint64_t(uint64_t)>;

  explicit TarReader(RunSource source, Skipper skipper = {});
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  std::optional<TarEntry> next_entry();
  // Returns the next piece of the current entry's content, or nullopt at its end. A piece is valid until the
  // next call.
  std::optional<FilePiece> next_piece();

 private:
  ByteView next_run();
  [[noreturn]] void fail_reading(std::string_view where);

  RunSource source_;
  Skipper skipper_;
  std::exception_ptr source_failure_;  // exceptions must not unwind through the C library
  uint64_t supplied_bytes_ = 0;
  bool source_ended_ = false;
  uint64_t content_end_bytes_ = 0;  // where in the archive the last piece ended
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace aenv::image
