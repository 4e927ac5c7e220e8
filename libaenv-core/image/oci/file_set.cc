#include "image/oci/file_set.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "image/ext4/scratch_file.h"
#include "image/oci/stream.h"
#include "image/oci/tar_reader.h"

namespace aenv::image {
namespace {

constexpr size_t kMaxArchiveEntries = 100'000;
constexpr int kMaxLinkDepth = 8;
constexpr uint64_t kMaxExpansion = 1000;
constexpr uint64_t kFreeExpansionBytes = 64 * kMiB;

class PipeStream final : public Stream {
 public:
  explicit PipeStream(int fd) : fd_(fd) {}
  size_t read(MutableBytes buffer) override { return read_up_to(fd_, buffer, "the archive"); }

 private:
  int fd_;
};

bool is_plain_file(int fd) {
  struct stat status {};
  std::array<std::byte, 4> first{};
  return ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
         ::pread(fd, first.data(), first.size(), 0) >= 0 && !looks_compressed(first);
}

UniqueFd plain_copy(int fd, const Path& scratch_folder) {
  UniqueFd copy = open_scratch_file(scratch_folder);
  uint64_t allowed_bytes = kFreeExpansionBytes;
  const StreamPtr plain = decompressed(observed(std::make_unique<PipeStream>(fd), [&](ByteView bytes) {
    allowed_bytes += kMaxExpansion * bytes.size();
  }));
  std::vector<std::byte> buffer(256 * kKiB);
  while (const size_t count = plain->read(buffer)) {
    if (count > allowed_bytes)
      fail(ErrorCode::kDamaged, "the archive expands over {} times; decompress it first", kMaxExpansion);
    allowed_bytes -= count;
    write_all(copy.get(), {buffer.data(), count}, kScratchFileName);
  }
  return copy;
}

std::string normal(const Path& path) { return path.lexically_normal().relative_path(); }

}  // namespace

FileSet::FileSet(const Path& path, const Path& scratch_folder) {
  if (path == "-" && ::isatty(STDIN_FILENO) != 0) fail(ErrorCode::kUsage, "standard input is a terminal");
  archive_ = path == "-" ? checked_fd(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "standard input")
                         : open_file(path, O_RDONLY);
  if (std::error_code ignored; path != "-" && std::filesystem::is_directory(path, ignored)) {
    folder_ = path;
    return;
  }
  if (!is_plain_file(archive_.get())) archive_ = plain_copy(archive_.get(), scratch_folder);
  index_archive();
}

void FileSet::index_archive() {
  const uint64_t size_bytes = size_of(archive_.get(), "the archive");
  uint64_t offset_bytes = 0;
  const auto advance = [&](uint64_t wanted) {
    const uint64_t count = std::min(wanted, size_bytes - offset_bytes);
    offset_bytes += count;
    return count;
  };
  std::vector<std::byte> buffer(16 * kKiB);
  const auto next_run = [&] {
    const MutableBytes run(buffer.data(), advance(buffer.size()));
    pread_exact(archive_.get(), run, offset_bytes - run.size(), "the archive");
    return ByteView(run);
  };
  TarReader reader(next_run, advance);
  for (size_t count = 0; const auto entry = reader.next_entry(); ++count) {
    if (count == kMaxArchiveEntries)
      fail(ErrorCode::kDamaged, "an image's archive has at most {} entries", count);
    const std::string name = normal(entry->path);
    if (entry->hard_link) {
      links_[name] = normal(entry->link_target);
    } else if (S_ISLNK(entry->attributes.mode)) {
      links_[name] = normal(Path(name).parent_path() / entry->link_target);
    } else if (S_ISREG(entry->attributes.mode)) {
      if (entry->size_bytes > size_bytes - entry->content_offset_bytes) {
        fail(ErrorCode::kDamaged, "the archive ends inside {}", printable(name));
      }
      files_[name] = {archive_.get(), {entry->content_offset_bytes, entry->size_bytes}};
    }
  }
}

std::optional<repo::FileRange> FileSet::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  std::string target = normal(name);
  for (int depth = 0; depth < kMaxLinkDepth && links_.contains(target); ++depth) target = links_[target];
  if (const auto found = files_.find(target); found != files_.end()) return found->second;
  if (folder_.empty() || target.starts_with("..")) return std::nullopt;

  UniqueFd fd = open_if_exists(folder_ / target, O_RDONLY | O_NONBLOCK);
  if (!fd) return std::nullopt;
  const repo::FileRange file{fd.get(), {0, size_of(fd.get(), target)}};
  opened_.push_back(std::move(fd));
  return files_[target] = file;
}

repo::FileRange FileSet::require(const std::string& name) {
  const auto file = find(name);
  if (!file) fail(ErrorCode::kDamaged, "{} is missing", printable(name));
  return *file;
}

std::string FileSet::read(const std::string& name, uint64_t limit_bytes) {
  const repo::FileRange file = require(name);
  if (file.range.length_bytes > limit_bytes) {
    fail(ErrorCode::kDamaged, "{} is over the limit of {} bytes", printable(name), limit_bytes);
  }
  std::string content(file.range.length_bytes, '\0');
  pread_exact(file.fd, as_mutable_bytes(content), file.range.offset_bytes, name);
  return content;
}

}  // namespace aenv::image
