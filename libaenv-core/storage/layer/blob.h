#pragma once

#include "storage/layer/zfile.h"

namespace aenv::layer {

// A layer as it is stored or sent: [tar [ZFile [LSMT]]], where the outer two are optional.
struct Blob {
  std::shared_ptr<const ByteSource> stored;
  std::optional<ByteRange> tar_payload;
  std::shared_ptr<const ZFileSource> zfile;    // null if the blob is not compressed
  std::shared_ptr<const ByteSource> contents;  // the LSMT bytes, to pass to Layer::open

  // Recognises the tar wrapper and the ZFile by their first bytes. A read error is thrown, and never taken to
  // mean that the blob has another format.
  static Blob open(std::shared_ptr<const ByteSource> stored);

  // The bytes of `stored` that reading this range of `contents` needs.
  [[nodiscard]] ByteRange stored_range(ByteRange range) const;
};

}  // namespace aenv::layer
