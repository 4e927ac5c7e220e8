#include "build/payload.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "build/key.h"
#include "guest/init/build_jobs.h"

namespace aenv::build {
namespace {

constexpr size_t kBlockBytes = 64 * kKiB;
// Some filesystems keep times in steps of two seconds.
constexpr time_t kSettledAfterSeconds = 3;

using Archive = std::unique_ptr<archive, int (*)(archive*)>;
using Entry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

class TextStream final : public image::Stream {
 public:
  explicit TextStream(std::string_view text) : rest_(as_bytes(text)) {}
  size_t read(MutableBytes buffer) override {
    const size_t count = std::min(buffer.size(), rest_.size());
    std::copy_n(rest_.begin(), count, buffer.begin());
    rest_ = rest_.subspan(count);
    return count;
  }

 private:
  ByteView rest_;
};

bool has_content(const Item& item) { return S_ISREG(item.node.mode) && item.first_name.empty(); }

image::StreamPtr open_item(const Item& item) {
  if (item.tree != nullptr) return item.tree->open(item.node);
  if (const auto& file = item.download)
    return image::read_range(file->fd, file->range.offset_bytes, file->range.length_bytes, item.node.path);
  return std::make_unique<TextStream>(item.content);
}

std::map<std::string, std::string> attributes_of(const Item& item) {
  return item.tree != nullptr ? item.tree->attributes(item.node) : std::map<std::string, std::string>();
}

void begin_reading(std::span<const Item> items, std::string_view step, Progress& progress) {
  uint64_t total_bytes = 0;
  for (const Item& item : items) total_bytes += has_content(item) ? item.node.size_bytes : 0;
  progress.begin(step, total_bytes, Progress::Unit::kBytes);
}

void read_content(const Item& item, Progress& progress, const std::function<void(ByteView)>& take) {
  if (!has_content(item)) return;
  const image::StreamPtr stream = open_item(item);
  std::vector<std::byte> buffer;
  for (uint64_t left = item.node.size_bytes; left > 0; left -= buffer.size()) {
    buffer.resize(std::min<uint64_t>(left, kBlockBytes));
    if (stream->read(buffer) < buffer.size()) {
      fail(ErrorCode::kRetry, "{} shrank while it was being copied", item.node.path);
    }
    take(buffer);
    progress.advance(buffer.size());
  }
}

// Reads a plain or compressed file with libarchive, in the format that `support_format` enables.
class ArchiveReader {
 public:
  ArchiveReader(const Item& item, int (*support_format)(archive*), Progress& progress)
      : name_(item.node.path), stream_(open_item(item)), progress_(progress) {
    for (const auto support :
         {support_format, archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
          archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
      support(archive_.get());
    }
  }

  // Moves to the first entry, and returns false if there is none in that format.
  bool open() {
    archive_entry* entry = nullptr;
    const int result = archive_read_open(archive_.get(), this, nullptr, supply, nullptr) == ARCHIVE_OK
                           ? archive_read_next_header(archive_.get(), &entry)
                           : ARCHIVE_FATAL;
    if (failure_) std::rethrow_exception(failure_);
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
  }

  size_t read(MutableBytes buffer) {
    const la_ssize_t count = archive_read_data(archive_.get(), buffer.data(), buffer.size());
    if (count < 0) reject();
    return static_cast<size_t>(count);
  }

 private:
  static la_ssize_t supply(archive* /*unused*/, void* self, const void** data) {
    auto& reader = *static_cast<ArchiveReader*>(self);
    try {
      *data = reader.buffer_.data();
      const size_t count = reader.stream_->read(reader.buffer_);
      reader.progress_.advance(count);
      return static_cast<la_ssize_t>(count);
    } catch (...) {
      reader.failure_ = std::current_exception();  // exceptions must not unwind through the C library
      return ARCHIVE_FATAL;
    }
  }

  [[noreturn]] void reject() {
    if (failure_) std::rethrow_exception(failure_);
    const char* message = archive_error_string(archive_.get());
    fail(ErrorCode::kDamaged, "{} is a damaged archive: {}", name_,
         message != nullptr ? message : "it ends early");
  }

  const std::string name_;
  const image::StreamPtr stream_;
  Progress& progress_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kBlockBytes);
  std::exception_ptr failure_;
  const Archive archive_{archive_read_new(), &archive_read_free};
};

class ArchiveWriter {
 public:
  ArchiveWriter(int fd, const ModeChange& chmod, Progress& progress) : chmod_(chmod), progress_(progress) {
    archive_write_set_format_pax(archive_.get());
    archive_write_set_bytes_per_block(archive_.get(), kBlockBytes);
    archive_write_set_bytes_in_last_block(archive_.get(), 1);
    check(archive_write_open_fd(archive_.get(), fd));
  }
  ArchiveWriter(const ArchiveWriter&) = delete;
  ArchiveWriter& operator=(const ArchiveWriter&) = delete;
  // Mark the archive as failed. Otherwise freeing it would write the end marker, and a truncated archive
  // would look complete.
  ~ArchiveWriter() { archive_write_fail(archive_.get()); }

  void add(const Item& item) {
    const TreeEntry& node = item.node;
    const Entry entry(archive_entry_new(), &archive_entry_free);
    archive_entry_copy_pathname(entry.get(), item.name.c_str());
    archive_entry_set_mode(entry.get(), node.mode);
    archive_entry_set_uid(entry.get(), node.uid);
    archive_entry_set_gid(entry.get(), node.gid);
    archive_entry_set_mtime(entry.get(), node.modified.tv_sec, node.modified.tv_nsec);
    archive_entry_set_size(entry.get(), has_content(item) ? static_cast<la_int64_t>(node.size_bytes) : 0);
    archive_entry_set_rdev(entry.get(), node.special_device);
    if (S_ISLNK(node.mode)) archive_entry_copy_symlink(entry.get(), node.link_target.c_str());
    if (!item.first_name.empty()) archive_entry_copy_hardlink(entry.get(), item.first_name.c_str());
    for (const auto& [name, value] : attributes_of(item)) {
      archive_entry_xattr_add_entry(entry.get(), name.c_str(), value.data(), value.size());
    }
    write_header(entry.get());
    read_content(item, progress_, [&](ByteView bytes) { write_data(bytes); });
  }

  void close() { check(archive_write_close(archive_.get())); }

 private:
  void write_header(archive_entry* entry) {
    if (archive_entry_filetype(entry) != AE_IFLNK)
      archive_entry_set_perm(entry, chmod_.apply(archive_entry_mode(entry)));
    // libarchive warns of a name that is not ASCII, but writes its bytes unchanged, so the warning is
    // ignored.
    const int result = archive_write_header(archive_.get(), entry);
    if (result != ARCHIVE_WARN) check(result);
  }

  void write_data(ByteView bytes) { check(archive_write_data(archive_.get(), bytes.data(), bytes.size())); }

  void check(la_ssize_t result) {
    if (result >= 0) return;
    const char* message = archive_error_string(archive_.get());
    throw Error(ErrorCode::kFailed,
                fmt::format("sending files: {}", message != nullptr ? message : "it was cut short"),
                archive_errno(archive_.get()));
  }

  const ModeChange& chmod_;
  Progress& progress_;
  const Archive archive_{archive_write_new(), &archive_write_free};
};

}  // namespace

Digest digest_of_file(const Item& item, Progress& progress) {
  Sha256 hash;
  read_content(item, progress, [&](ByteView bytes) { hash.update(bytes); });
  return hash.finish();
}

Digest digest_of_content(const std::vector<Item>& items, Progress& progress) {
  begin_reading(items, "reading", progress);
  Key key;
  for (const Item& item : items) {
    const TreeEntry& node = item.node;
    key.add(item.name, item.first_name, node.mode, node.uid, node.gid, node.special_device, node.link_target,
            digest_of_file(item, progress));
    const auto attributes = attributes_of(item);
    key.add(attributes.size());
    for (const auto& [name, value] : attributes) key.add(name, value);
  }
  return key.finish();
}

Digest digest_of_status(const std::vector<Item>& items) {
  Key key;
  for (const Item& item : items) {
    const TreeEntry& node = item.node;
    key.add(item.name, node.mode, node.size_bytes, node.inode.first, node.inode.second, node.link_target);
    // A folder's times show only that its entries have changed. The selected entries are hashed as items of
    // their own, so the folder's times are left out.
    if (node.is_folder()) continue;
    key.add(node.modified.tv_sec, node.modified.tv_nsec, node.changed.tv_sec, node.changed.tv_nsec);
  }
  return key.finish();
}

bool changed_just_now(const std::vector<Item>& items) {
  const time_t settled = std::time(nullptr) - kSettledAfterSeconds;
  return std::ranges::any_of(
      items, [&](const Item& item) { return has_content(item) && item.node.changed.tv_sec > settled; });
}

void write_archive(std::span<const Item> items, const ModeChange& chmod, int fd, Progress& progress) {
  begin_reading(items, "copying", progress);
  ArchiveWriter writer(fd, chmod, progress);
  for (const Item& item : items) writer.add(item);
  writer.close();
}

bool is_tar_archive(const Item& item) {
  return has_content(item) && ArchiveReader(item, archive_read_support_format_tar, no_progress()).open();
}

void write_decompressed(const Item& item, int fd, Progress& progress) {
  begin_reading({&item, 1}, "unpacking", progress);
  ArchiveReader reader(item, archive_read_support_format_raw, progress);
  if (!reader.open()) fail(ErrorCode::kRetry, "{} changed while it was being copied", item.node.path);
  std::vector<std::byte> buffer(kBlockBytes);
  while (const size_t count = reader.read(buffer))
    write_all(fd, std::span(buffer).first(count), "sending files");
}

}  // namespace aenv::build
