#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace aenv::layer {

// A source of bytes that never change, such as a file, the payload of a tar wrapper or a ZFile, or a remote
// blob. It is thread-safe.
class ByteSource {
 public:
  // Byte N of the source is byte `offset_bytes + N` of this file, which lives as long as the source.
  struct LocalFile {
    int fd;
    uint64_t offset_bytes;
  };

  virtual ~ByteSource() = default;

  // The name by which error messages refer to the source.
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual uint64_t size_bytes() const = 0;
  // Fills the buffer or throws. A range that ends past the source's end is kDamaged. This may block for a
  // long time.
  virtual void read(uint64_t offset_bytes, MutableBytes buffer) const = 0;
  // The file that holds the bytes, so that a server can read it directly instead of calling `read`. Returns
  // nullopt unless the bytes are stored unchanged in a local file.
  [[nodiscard]] virtual std::optional<LocalFile> local_file() const { return std::nullopt; }
};

// A regular file or a block device. Its size is measured once, by the constructor.
class FileSource final : public ByteSource {
 public:
  explicit FileSource(const Path& path);
  FileSource(UniqueFd fd, std::string name);

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return size_bytes_; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override;
  [[nodiscard]] std::optional<LocalFile> local_file() const override { return LocalFile{fd_.get(), 0}; }

 private:
  UniqueFd fd_;
  std::string name_;
  uint64_t size_bytes_ = 0;
};

// Throws kDamaged, with a message that begins with the source's name.
template <typename... Args>
[[noreturn]] void fail_damaged(const ByteSource& source, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::kDamaged, "{}: {}", source.name(), fmt::format(format, std::forward<Args>(args)...));
}

// For implementations of `read`: throws unless the range lies inside the source.
void check_read(const ByteSource& source, uint64_t offset_bytes, uint64_t length_bytes);

// The LSMT bytes of the layer file at `path`, which may be a ZFile, have the tar wrapper, or be the stub of
// a remote layer.
std::shared_ptr<const ByteSource> open_source(const Path& path);

}  // namespace aenv::layer
