#include "server/e2b/uploads.h"

#include "base/error.h"
#include "base/text.h"
#include "guest/archive/extractor.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxHashDigits = 128;
constexpr uint64_t kMaxUnpackedBytes = 32 * kGiB;
constexpr size_t kMaxEntries = 1'000'000;

}  // namespace

Path upload_file(const store::Store& store, const std::string& hash) {
  if (hash.size() > kMaxHashDigits || !is_lower_hex(hash))
    fail(ErrorCode::kUsage, "a hash of files must be lower-case hex digits");
  return store.api() / "uploads" / hash;
}

void unpack_upload(const Path& file, const Path& folder, const DiskReserve& reserve) {
  const UniqueFd input = open_file(file, O_RDONLY);
  guest::Extractor archive(input.get(), {.what = "the uploaded archive",
                                         .compression = guest::TarStream::Compression::kGzipOrNone,
                                         .keep_accessible = true,
                                         .max_entries = kMaxEntries,
                                         .max_total_bytes = kMaxUnpackedBytes,
                                         .check_space = guest::keep_reserve(reserve)});
  archive.open_root(folder);
  while (const guest::TarHeader* entry = archive.next()) {
    if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode) && !S_ISLNK(entry->mode))
      fail(ErrorCode::kDamaged, "the uploaded archive has the special file '{}'", printable(entry->name));
    archive.place(entry->name, entry->hard_link.value_or(""));
  }
  archive.finish();
}

}  // namespace aenv::server
