#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace aenv::image {

class Device;

constexpr uint64_t kBlockBytes = 4096;
constexpr uint64_t kDefaultDiskBytes = 64 * kGiB;
constexpr uint64_t kMinDiskBytes = 16 * kMiB;
constexpr uint64_t kMaxDiskBytes = 2048 * kGiB;
// The timestamp that conversion writes wherever ext4 expects the current time: the start of the year 2000.
constexpr int64_t kConversionTime = 946684800;

// Writes an ext4 that holds only lost+found. The device must read as zeros beforehand. The bytes that are
// written depend only on the size.
void format_ext4(Device& device, uint64_t size_bytes);

}  // namespace aenv::image
