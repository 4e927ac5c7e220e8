#include "image/kernel/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "base/units.h"
#include "image/kernel/binaries.h"

namespace aenv::kernel {

ArchiveReader::ArchiveReader(std::string_view bytes, Format format)
    : archive_(archive_read_new(), &archive_read_free) {
  for (const auto enable : {archive_read_support_filter_gzip, archive_read_support_filter_xz,
                            archive_read_support_filter_zstd, archive_read_support_filter_lz4,
                            archive_read_support_filter_lzma, archive_read_support_filter_bzip2}) {
    enable(archive_.get());
  }
  if (format == Format::kStream) {
    archive_read_support_format_raw(archive_.get());
  } else {
    archive_read_support_filter_rpm(archive_.get());
    archive_read_support_format_ar(archive_.get());
    archive_read_support_format_cpio(archive_.get());
    archive_read_support_format_tar(archive_.get());
  }
  archive_read_support_format_empty(archive_.get());
  if (archive_read_open_memory(archive_.get(), bytes.data(), bytes.size()) != ARCHIVE_OK) fail_with_cause();
}

std::optional<std::string> ArchiveReader::next() {
  for (;;) {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(archive_.get(), &entry);
    if (result == ARCHIVE_EOF) return std::nullopt;
    if (result != ARCHIVE_OK && result != ARCHIVE_WARN) fail_with_cause();
    const char* path = archive_entry_pathname(entry);
    if (path != nullptr && archive_entry_filetype(entry) == AE_IFREG) return path;
  }
}

std::string ArchiveReader::read() {
  constexpr size_t kStepBytes = 64 * kKiB;
  std::string content;
  for (;;) {
    const size_t size = content.size();
    if (size > kMaxFileBytes) {
      fail(ErrorCode::kDamaged, "it expands to more than {}", format_size(kMaxFileBytes));
    }
    content.resize(size + kStepBytes);
    const la_ssize_t count = archive_read_data(archive_.get(), content.data() + size, kStepBytes);
    if (count < 0) fail_with_cause();
    content.resize(size + static_cast<size_t>(count));
    if (count > 0) continue;
    content.shrink_to_fit();  // a package has thousands of small modules
    return content;
  }
}

void ArchiveReader::fail_with_cause() const {
  const char* cause = archive_error_string(archive_.get());
  fail(ErrorCode::kDamaged, "it cannot be unpacked: {}", cause != nullptr ? cause : "the data ends early");
}

}  // namespace aenv::kernel
