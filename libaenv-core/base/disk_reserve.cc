#include "base/disk_reserve.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "base/codec.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace aenv {
namespace {

constexpr uint64_t kMaxDefaultBytes = 4 * kGiB;
constexpr uint64_t kMaxPercent = 99;

DiskSpace space_in(const struct statvfs& status) {
  if (status.f_blocks == 0) return {0, UINT64_MAX};
  return {status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize};
}

}  // namespace

DiskSpace DiskSpace::of(int fd) {
  struct statvfs status {};
  if (::fstatvfs(fd, &status) != 0) fail_errno("measuring the host's free disk space");
  return space_in(status);
}

DiskSpace DiskSpace::of(const Path& path) {
  struct statvfs status {};
  if (::statvfs(path.c_str(), &status) != 0) fail_errno("measuring the free space of {}", path.native());
  return space_in(status);
}

DiskReserve DiskReserve::parse(std::string_view text) {
  text = trim(text);
  DiskReserve reserve;
  if (text.ends_with('%')) {
    reserve.percent_ = parse_count(text.substr(0, text.size() - 1), 0, kMaxPercent);
  } else if (to_lower(text) != "auto") {
    reserve.fixed_bytes_ = parse_size(text);
  }
  return reserve;
}

std::string DiskReserve::to_string() const {
  if (percent_) return fmt::format("{}%", *percent_);
  return fixed_bytes_ ? std::to_string(*fixed_bytes_) : "auto";
}

uint64_t DiskReserve::size_bytes(const DiskSpace& space) const {
  if (percent_) return space.total_bytes / 100 * *percent_;
  return fixed_bytes_.value_or(std::min(space.total_bytes / 10, kMaxDefaultBytes));
}

uint64_t DiskReserve::room_bytes(const DiskSpace& space) const {
  return space.free_bytes - std::min(space.free_bytes, size_bytes(space));
}

void DiskReserve::check(const DiskSpace& space, uint64_t growth_bytes) const {
  if (growth_bytes <= room_bytes(space)) return;
  throw Error(ErrorCode::kLowDiskSpace,
              fmt::format("the host's disk has {} free, and {} is kept in reserve; free some space with "
                          "`aenv-store gc`, or lower the setting disk-reserve",
                          format_size(space.free_bytes), format_size(size_bytes(space))),
              ENOSPC);
}

void serialize(Codec& codec, DiskReserve& reserve) {
  codec.as_text(
      reserve, [](const DiskReserve& value) { return value.to_string(); }, DiskReserve::parse);
}

}  // namespace aenv
