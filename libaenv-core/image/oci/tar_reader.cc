#include "image/oci/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {
namespace {

constexpr size_t kRecordBytes = 512;

std::string text_or_empty(const char* text) { return text == nullptr ? "" : text; }

uint32_t owner_id(int64_t id, std::string_view kind) {
  // The highest value means "no owner" to Linux.
  if (id < 0 || id >= UINT32_MAX) fail(ErrorCode::kDamaged, "the {} {} does not fit in 32 bits", kind, id);
  return static_cast<uint32_t>(id);
}

FileAttributes attributes_of(archive_entry* header) {
  FileAttributes attributes{.mode = archive_entry_mode(header),
                            .uid = owner_id(archive_entry_uid(header), "uid"),
                            .gid = owner_id(archive_entry_gid(header), "gid"),
                            .modified = {archive_entry_mtime(header), archive_entry_mtime_nsec(header)}};
  attributes.accessed = archive_entry_atime_is_set(header) != 0
                            ? timespec{archive_entry_atime(header), archive_entry_atime_nsec(header)}
                            : attributes.modified;
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(header);
  while (archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK) {
    attributes.xattrs[name] = size == 0 ? "" : std::string(static_cast<const char*>(value), size);
  }
  return attributes;
}

}  // namespace

TarReader::TarReader(RunSource source, Skipper skipper)
    : source_(std::move(source)),
      skipper_(std::move(skipper)),
      archive_(archive_read_new(), archive_read_free) {
  if (!archive_) throw std::bad_alloc();
  archive_read_support_format_tar(archive_.get());
  archive_read_support_format_empty(archive_.get());
  // Without this, libarchive normalises Unicode names. With it and the "C" locale, they stay as they are.
  archive_read_set_format_option(archive_.get(), "tar", "compat-2x", "1");
  const auto read = [](archive*, void* self, const void** data) -> la_ssize_t {
    auto& reader = *static_cast<TarReader*>(self);
    try {
      const ByteView run = reader.next_run();
      *data = run.data();
      return static_cast<la_ssize_t>(run.size());
    } catch (...) {
      reader.source_failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  const auto skip = [](archive*, void* self, la_int64_t wanted) -> la_int64_t {
    auto& reader = *static_cast<TarReader*>(self);
    const uint64_t skipped = reader.skipper_ ? reader.skipper_(static_cast<uint64_t>(wanted)) : 0;
    reader.supplied_bytes_ += skipped;
    return static_cast<la_int64_t>(skipped);
  };
  if (archive_read_open2(archive_.get(), this, nullptr, read, skip, nullptr) != ARCHIVE_OK) {
    if (source_failure_) std::rethrow_exception(source_failure_);
    fail(ErrorCode::kDamaged, "not a tar archive, plain or compressed with gzip or zstd");
  }
}

// Some writers end an archive with its last file's last byte. Other runtimes accept that, so the padding that
// libarchive wants is supplied here.
ByteView TarReader::next_run() {
  static constexpr std::array<std::byte, kRecordBytes> kPadding{};
  if (source_ended_) return {};
  const ByteView run = source_();
  supplied_bytes_ += run.size();
  source_ended_ = run.empty();
  if (!source_ended_ || supplied_bytes_ < kRecordBytes) return run;
  return ByteView(kPadding).first(round_up(supplied_bytes_, kRecordBytes) - supplied_bytes_);
}

void TarReader::fail_reading(std::string_view where) {
  if (source_failure_) std::rethrow_exception(source_failure_);
  if (source_ended_) fail(ErrorCode::kDamaged, "the archive ends inside {}", where);
  fail(ErrorCode::kDamaged, "the archive is malformed in {}: {}", where,
       printable(text_or_empty(archive_error_string(archive_.get()))));
}

std::optional<TarEntry> TarReader::next_entry() {
  archive_entry* header = nullptr;
  const int status = archive_read_next_header(archive_.get(), &header);
  if (source_failure_) std::rethrow_exception(source_failure_);
  if (status == ARCHIVE_EOF) return std::nullopt;
  // For a name that is not ASCII, libarchive returns a warning and leaves the bytes unchanged. It gives a
  // malformed header the same errno, so only the error's text tells the two cases apart.
  const bool only_encoding =
      status == ARCHIVE_WARN && archive_errno(archive_.get()) == EILSEQ &&
      text_or_empty(archive_error_string(archive_.get())).find("can't be converted") != std::string::npos;
  content_end_bytes_ = static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0));
  if ((status != ARCHIVE_OK && !only_encoding) || content_end_bytes_ > supplied_bytes_)
    fail_reading("a header");

  const char* hard_link = archive_entry_hardlink(header);
  TarEntry entry;
  entry.path = text_or_empty(archive_entry_pathname(header));
  entry.size_bytes = static_cast<uint64_t>(archive_entry_size(header));
  entry.content_offset_bytes = content_end_bytes_;
  entry.hard_link = hard_link != nullptr;
  entry.link_target = text_or_empty(entry.hard_link ? hard_link : archive_entry_symlink(header));
  entry.device_major = archive_entry_rdevmajor(header);
  entry.device_minor = archive_entry_rdevminor(header);
  try {
    entry.attributes = attributes_of(header);
  } catch (Error& error) {
    error.add_context(printable(entry.path));
    throw;
  }
  return entry;
}

std::optional<FilePiece> TarReader::next_piece() {
  const void* data = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  int status = ARCHIVE_OK;
  while (status == ARCHIVE_OK && size == 0)
    status = archive_read_data_block(archive_.get(), &data, &size, &offset);
  if (status == ARCHIVE_EOF) return std::nullopt;
  content_end_bytes_ += size;
  if (status != ARCHIVE_OK || content_end_bytes_ > supplied_bytes_) fail_reading("this entry");
  return FilePiece{static_cast<uint64_t>(offset), {static_cast<const std::byte*>(data), size}};
}

}  // namespace aenv::image
