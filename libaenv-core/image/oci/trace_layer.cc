#include "image/oci/trace_layer.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "base/file.h"
#include "image/lazy/trace.h"
#include "image/oci/stream.h"
#include "image/oci/tar_reader.h"

namespace aenv::image {
namespace {

constexpr const char* kFileName = "trace";
// Room for the archive's headers and padding.
constexpr uint64_t kWrappingBytes = 64 * kKiB;

}  // namespace

std::string pack_trace(std::string_view trace) {
  std::string packed(trace.size() + kWrappingBytes, '\0');
  size_t used = 0;
  const std::unique_ptr<archive, int (*)(archive*)> out(archive_write_new(), archive_write_free);
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  if (!out || !entry) throw std::bad_alloc();
  archive_entry_set_pathname(entry.get(), kFileName);
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), std::ssize(trace));
  if (archive_write_set_format_ustar(out.get()) != ARCHIVE_OK ||
      archive_write_open_memory(out.get(), packed.data(), packed.size(), &used) != ARCHIVE_OK ||
      archive_write_header(out.get(), entry.get()) != ARCHIVE_OK ||
      archive_write_data(out.get(), trace.data(), trace.size()) != std::ssize(trace) ||
      archive_write_close(out.get()) != ARCHIVE_OK) {
    fail(ErrorCode::kFailed, "packing the trace: {}", archive_error_string(out.get()));
  }
  packed.resize(used);
  return packed;
}

std::string fetch_trace(repo::Repository& repository, const repo::Descriptor& layer) {
  constexpr uint64_t kLimitBytes = lazy::kMaxTraceBytes + kWrappingBytes;
  const UniqueFd blob =
      make_memory_file(kFileName, as_bytes(repo::fetch_small_blob(repository, layer, kLimitBytes)));
  ReadAhead tar(decompressed(read_range(blob.get(), 0, layer.size_bytes, kFileName)));
  uint64_t tar_bytes = 0;
  TarReader reader([&] {
    const ByteView run = tar.next();
    if ((tar_bytes += run.size()) > kLimitBytes)
      fail(ErrorCode::kDamaged, "it has over {} bytes", kLimitBytes);
    return run;
  });
  while (const auto entry = reader.next_entry()) {
    if (Path(entry->path).filename() != kFileName) continue;
    std::string trace;
    while (const auto piece = reader.next_piece()) trace += as_text(piece->bytes);
    return trace;
  }
  fail(ErrorCode::kDamaged, "it holds no file called {}", kFileName);
}

}  // namespace aenv::image
