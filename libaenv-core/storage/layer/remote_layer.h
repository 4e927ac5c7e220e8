#pragma once

// Layers whose file is only a stub.

#include "storage/layer/source.h"

namespace aenv::layer {

// The stored bytes of the layer file at `path`, including any tar wrapper and compression. For a stub, these
// are the bytes of its remote blob.
std::shared_ptr<const ByteSource> open_stored(const Path& path);

// If `file`, which was opened at `path`, is a stub, returns the contents of the layer that it describes.
// Otherwise returns null.
std::shared_ptr<const ByteSource> open_if_remote(const FileSource& file, const Path& path);

}  // namespace aenv::layer
