#pragma once

// Parts of the daemon's messages and records. Paths are absolute, and exact whatever bytes they hold.

#include <vector>

#include "base/file.h"
#include "base/json_fwd.h"
#include "storage/layer/byte_range.h"

namespace aenv::block {

Json encode_path(const Path& path);
Path decode_path(const Json& json);
Json encode_paths(const std::vector<Path>& paths);
std::vector<Path> decode_paths(const Json& json);
Json encode_ranges(const std::vector<layer::ByteRange>& ranges);
std::vector<layer::ByteRange> decode_ranges(const Json& json);

}  // namespace aenv::block
