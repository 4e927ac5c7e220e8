#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace aenv {

// The size of a filesystem, and how much of it an ordinary user may still take.
struct DiskSpace {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;

  // Measures the filesystem that holds a file or folder. A filesystem that reports no size counts as having
  // unlimited free space.
  static DiskSpace of(int fd);
  static DiskSpace of(const Path& path);
};

// The free space that guests, clients and caches must leave on the host's disk, so that pauses, snapshots,
// records and removals still have room.
class DiskReserve {
 public:
  // The default: a tenth of the filesystem, and at most 4 GiB.
  DiskReserve() = default;
  // Parses "auto", a size such as "2G", or a share of the filesystem such as "5%". "0" keeps no reserve.
  static DiskReserve parse(std::string_view text);
  // Reads the setting `disk-reserve` from a store::Settings.
  static DiskReserve from(const auto& settings) {
    const auto setting = settings.find("disk-reserve");
    return setting ? setting->as(parse) : DiskReserve();
  }
  // The text that `parse` accepts.
  [[nodiscard]] std::string to_string() const;

  [[nodiscard]] uint64_t size_bytes(const DiskSpace& space) const;
  // How much may still be written before the reserve is reached.
  [[nodiscard]] uint64_t room_bytes(const DiskSpace& space) const;
  // Throws kLowDiskSpace unless there is room for `growth_bytes` more. A long write should check repeatedly,
  // because other processes use up space too.
  void check(const DiskSpace& space, uint64_t growth_bytes) const;

 private:
  std::optional<uint64_t> fixed_bytes_;
  std::optional<uint64_t> percent_;
};

class Codec;
void serialize(Codec& codec, DiskReserve& reserve);

}  // namespace aenv
