#include "guest/archive/tar_stream.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "base/fd.h"

namespace aenv::guest {
namespace {

constexpr size_t kReadBytes = 64 * kKiB;
// Headers need a limit because libarchive keeps a whole header in memory, including the map of a sparse
// file's holes, however long that is.
constexpr uint64_t kMaxHeaderBytes = 4 * kMiB;

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

TarHeader describe(archive_entry* entry) {
  TarHeader header{.name = text_of(archive_entry_pathname(entry)),
                   .link_target = text_of(archive_entry_symlink(entry)),
                   .mode = archive_entry_mode(entry),
                   .uid = static_cast<uid_t>(archive_entry_uid(entry)),
                   .gid = static_cast<gid_t>(archive_entry_gid(entry)),
                   .device = archive_entry_rdev(entry),
                   .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
                   .size_bytes = static_cast<uint64_t>(archive_entry_size(entry))};
  if (const char* first = archive_entry_hardlink(entry)) {
    header.hard_link = first;
    header.mode = S_IFREG | (header.mode & ALLPERMS);
  }
  archive_entry_xattr_reset(entry);
  const char* name = nullptr;
  const void* value = nullptr;
  for (size_t size = 0; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;) {
    header.extended_attributes.emplace_back(text_of(name),
                                            as_text({static_cast<const std::byte*>(value), size}));
  }
  return header;
}

}  // namespace

TarStream::TarStream(int input, Compression compression, std::string what)
    : input_(input),
      what_(std::move(what)),
      buffer_(kReadBytes),
      decompressor_(nullptr, &archive_read_free),
      tar_(archive_read_new(), &archive_read_free) {
  // Decompressing in a separate reader lets us count the bytes that reach the tar reader.
  if (compression == Compression::kGzipOrNone) {
    decompressor_.reset(archive_read_new());
    archive_read_support_filter_gzip(decompressor_.get());
    archive_read_support_format_raw(decompressor_.get());
    archive_entry* whole = nullptr;
    if (archive_read_open_fd(decompressor_.get(), input, kReadBytes) != ARCHIVE_OK ||
        archive_read_next_header(decompressor_.get(), &whole) != ARCHIVE_OK) {
      fail_reading(decompressor_.get());
    }
  }
  const auto read = [](archive* /*tar*/, void* self, const void** bytes) -> la_ssize_t {
    auto& stream = *static_cast<TarStream*>(self);
    try {
      *bytes = stream.buffer_.data();
      return static_cast<la_ssize_t>(stream.fill_buffer());
    } catch (const std::exception&) {
      stream.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  archive_read_support_format_tar(tar_.get());
  if (archive_read_open(tar_.get(), this, nullptr, read, nullptr) != ARCHIVE_OK) fail_reading(tar_.get());
}

size_t TarStream::fill_buffer() {
  if (header_bytes_ > kMaxHeaderBytes)
    fail(ErrorCode::kDamaged, "{} has a header of over {} MiB", what_, kMaxHeaderBytes / kMiB);
  const la_ssize_t count = decompressor_
                               ? archive_read_data(decompressor_.get(), buffer_.data(), buffer_.size())
                               : static_cast<la_ssize_t>(read_some(input_, buffer_, what_));
  if (count < 0) fail_reading(decompressor_.get());
  if (header_bytes_) *header_bytes_ += static_cast<uint64_t>(count);
  return static_cast<size_t>(count);
}

void TarStream::fail_reading(archive* from) const {
  if (failure_) std::rethrow_exception(failure_);
  const char* reason = archive_error_string(from);
  fail(ErrorCode::kDamaged, "{}: {}", what_, reason != nullptr ? reason : "it was cut short");
}

std::optional<TarHeader> TarStream::next_header() {
  if (in_entry_ && archive_read_data_skip(tar_.get()) != ARCHIVE_OK) fail_reading(tar_.get());
  archive_entry* entry = nullptr;
  header_bytes_ = 0;
  const int result = archive_read_next_header(tar_.get(), &entry);
  header_bytes_.reset();
  in_entry_ = result != ARCHIVE_EOF;
  if (!in_entry_) return std::nullopt;
  // libarchive warns of a name that is not ASCII, and then keeps its bytes as they are, as we want.
  if (result != ARCHIVE_OK && result != ARCHIVE_WARN) fail_reading(tar_.get());
  TarHeader header = describe(entry);
  size_bytes_ = header.size_bytes;
  position_bytes_ = 0;
  return header;
}

std::optional<TarStream::Piece> TarStream::next_piece() {
  const void* bytes = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  const int result = archive_read_data_block(tar_.get(), &bytes, &size, &offset);
  if (result == ARCHIVE_EOF) return std::nullopt;
  if (result != ARCHIVE_OK) fail_reading(tar_.get());
  const auto start = static_cast<uint64_t>(offset);
  if (start < position_bytes_ || start > size_bytes_ || size > size_bytes_ - start)
    fail(ErrorCode::kDamaged, "{} has a file whose pieces overlap or lie beyond its end", what_);
  position_bytes_ = start + size;
  return Piece{start, {static_cast<const std::byte*>(bytes), size}};
}

}  // namespace aenv::guest
