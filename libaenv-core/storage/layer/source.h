#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace aenv::layer {

// Bytes that never change: a file, the inside of a container, a remote blob. Any thread may call.
class ByteSource {
 public:
  // Byte N of the source is byte `offset_bytes + N` of this file, which lives as long as the source.
  struct LocalFile {
    int fd;
    uint64_t offset_bytes;
  };

  virtual ~ByteSource() = default;

  // For messages.
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual uint64_t size_bytes() const = 0;
  // Fills the buffer or throws. A range that ends past the source's end is kDamaged. May block for long.
  virtual void read(uint64_t offset_bytes, MutableBytes buffer) const = 0;
  // Lets a server read without calling `read`. Empty unless the bytes lie in a file just as they are.
  [[nodiscard]] virtual std::optional<LocalFile> local_file() const { return std::nullopt; }
};

// A regular file or a block device, as large as it was when this was made.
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
