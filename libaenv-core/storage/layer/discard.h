#pragma once

#include <string>
#include <vector>

#include "storage/layer/byte_range.h"
#include "storage/layer/layer.h"

namespace aenv::layer {

// Writes a sealed copy of a layer that has zeros in place of the data that lies in `unused`, as if those
// ranges had been discarded. The ranges are whole sectors, in any order. It does not sync.
void copy_discarding(const Layer& layer, std::vector<ByteRange> unused, int fd, const std::string& name);

}  // namespace aenv::layer
