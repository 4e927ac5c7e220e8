#pragma once

#include "base/bytes.h"

namespace aenv::layer {

// CRC-32C as overlaybd uses it: the register starts as `seed`, and is inverted at neither end. The standard
// CRC is ~raw_crc32c(~0, bytes).
uint32_t raw_crc32c(uint32_t seed, ByteView bytes);

}  // namespace aenv::layer
