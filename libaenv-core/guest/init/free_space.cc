#include "guest/init/free_space.h"

#include <array>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "storage/layer/ext4_bitmaps.h"

namespace aenv::guest {

// The bitmaps are read through the device's page cache, which holds the very copies that the kernel changes.
// FS_IOC_GETFSMAP would leave out blocks that are free but preallocated for future writes.
void list_free_ranges(uint32_t slot, int output) {
  const std::string name = fmt::format("vd{}", static_cast<char>('a' + slot));
  if (!read_file_if_exists(Path("/proc/fs/ext4") / name / "options").value_or("").starts_with("rw\n")) return;
  const UniqueFd device = open_file(Path("/dev") / name, O_RDONLY);
  ::posix_fadvise(device.get(), 0, 0, POSIX_FADV_RANDOM);
  const auto bitmaps = layer::Ext4Bitmaps::open(
      [&](uint64_t offset_bytes, MutableBytes buffer) {
        pread_exact(device.get(), buffer, offset_bytes, name);
      },
      size_of(device.get(), name));
  if (!bitmaps) return;
  std::string list;
  for (const layer::ByteRange& range : bitmaps->free_ranges()) {
    std::array<std::byte, 2 * sizeof(uint64_t)> entry{};
    store_le(entry.data(), range.offset_bytes);
    store_le(&entry[sizeof(uint64_t)], range.length_bytes);
    list += as_text(entry);
  }
  write_all(output, as_bytes(list), "the list");
}

}  // namespace aenv::guest
