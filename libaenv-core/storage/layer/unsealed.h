#pragma once

// Reading the upper of a stopped overlaybd device as if it had been sealed. Its files are never changed.

#include "storage/layer/source.h"

namespace aenv::layer {

// Whether this is the index file of a log-structured upper.
bool is_upper_index(const ByteSource& file);
// Whether this is a sparse upper that is not sealed. Such an upper has no index: the file's holes show which
// sectors it does not map.
bool is_sparse_upper(const ByteSource& file);

// These two functions return a source for Layer::open. A torn entry at the end of the index is left out.
std::shared_ptr<const ByteSource> view_as_sealed(std::shared_ptr<const ByteSource> data, const Path& index);
std::shared_ptr<const ByteSource> view_sparse_as_sealed(const std::shared_ptr<const FileSource>& file);

}  // namespace aenv::layer
