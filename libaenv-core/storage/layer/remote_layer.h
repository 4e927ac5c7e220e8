#pragma once

// Layers whose file is only a stub.

#include "storage/layer/source.h"

namespace aenv::layer {

// The bytes of the layer file at `path`, containers and all. For a stub, those of its blob.
std::shared_ptr<const ByteSource> open_stored(const Path& path);

// The contents of the layer that `file`, which was opened at `path`, stands for. Null if it is no stub.
std::shared_ptr<const ByteSource> open_if_remote(const FileSource& file, const Path& path);

}  // namespace aenv::layer
