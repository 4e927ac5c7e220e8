#pragma once

#include <optional>
#include <string>

#include "storage/store/store.h"

namespace aenv::image {

// A cached result of some earlier work. A hint does not keep its result from garbage collection, and may
// itself vanish.
struct Hint {
  Digest result;       // a layer or a record
  std::string detail;  // one line
};

enum class HintKind {
  kConverted,  // the layer that a chain of OCI layers converts to
  kPulled,     // the record that a manifest gives
  kBlob,       // the blob that holds a layer in repositories
};

std::optional<Hint> find_hint(const store::Store& store, HintKind kind, const Digest& key);
void save_hint(const store::Store& store, HintKind kind, const Digest& key, const Hint& hint);

// A blob that is known to hold a layer.
struct BlobHint {
  Digest digest;
  uint64_t size_bytes = 0;
  std::optional<Digest> tail;  // as image/lazy/chunk_sums.h describes
};

std::optional<BlobHint> find_blob_hint(const store::Store& store, const Digest& layer);
void save_blob_hint(const store::Store& store, const Digest& layer, const BlobHint& blob);

}  // namespace aenv::image
