#pragma once

#include <optional>
#include <string>

#include "storage/store/store.h"

namespace aenv::image {

// A note in the store's cache of what some work gave last time. It keeps nothing from collection, and may
// vanish.
struct Hint {
  Digest result;       // a layer or a record
  std::string detail;  // one line
};

enum class HintKind {
  kConverted,  // the layer that a chain of OCI layers converts to
  kPulled,     // the record that a manifest gives
  kBlob,       // a layer, and the blob that it travels as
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
