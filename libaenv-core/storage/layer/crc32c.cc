#include "storage/layer/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace aenv::layer {

uint32_t raw_crc32c(uint32_t seed, ByteView bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min<size_t>(bytes.size(), kGiB);
    // The library's parameter is not const, but it only reads the data.
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    seed = crc32_iscsi(data, static_cast<int>(count), seed);
    bytes = bytes.subspan(count);
  }
  return seed;
}

}  // namespace aenv::layer
