#include "storage/layer/source.h"

#include <sys/stat.h>

#include "storage/layer/blob.h"
#include "storage/layer/remote_layer.h"

namespace aenv::layer {

// O_NONBLOCK keeps a FIFO from hanging the open.
FileSource::FileSource(const Path& path)
    : FileSource(open_file(path, O_RDONLY | O_NONBLOCK), path.string()) {}

FileSource::FileSource(UniqueFd fd, std::string name) : fd_(std::move(fd)), name_(std::move(name)) {
  struct stat status {};
  if (::fstat(fd_.get(), &status) != 0) fail_errno("{}", name_);
  if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) {
    fail(ErrorCode::kUsage, "{}: is {}; a layer must be a seekable file", name_,
         S_ISDIR(status.st_mode) ? "a directory" : "a stream");
  }
  if (::fcntl(fd_.get(), F_SETFL, 0) != 0) fail_errno("{}", name_);
  size_bytes_ = S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : size_of(fd_.get(), name_);
}

void FileSource::read(uint64_t offset_bytes, MutableBytes buffer) const {
  pread_exact(fd_.get(), buffer, offset_bytes, name_);
}

void check_read(const ByteSource& source, uint64_t offset_bytes, uint64_t length_bytes) {
  if (offset_bytes > source.size_bytes() || length_bytes > source.size_bytes() - offset_bytes) {
    fail_damaged(source, "{} bytes at offset {} lie past its end", length_bytes, offset_bytes);
  }
}

std::shared_ptr<const ByteSource> open_source(const Path& path) {
  const auto file = std::make_shared<FileSource>(path);
  if (auto remote = open_if_remote(*file, path)) return remote;
  return Blob::open(file).contents;
}

}  // namespace aenv::layer
