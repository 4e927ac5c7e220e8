#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct archive;

namespace aenv::kernel {

// Reads the regular files of an ar, tar or cpio archive or an RPM that is in memory, or reads one compressed
// stream. Malformed input throws kDamaged.
class ArchiveReader {
 public:
  enum class Format { kArchive, kStream };

  // `bytes` must outlive the reader.
  ArchiveReader(std::string_view bytes, Format format);

  // Moves to the next file and gives its path.
  std::optional<std::string> next();
  std::string read();

 private:
  [[noreturn]] void fail_with_cause() const;

  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace aenv::kernel
