#pragma once

#include <functional>

#include "base/progress.h"
#include "storage/layer/source.h"
#include "storage/layer/zfile_format.h"

namespace aenv::layer {

struct CompressOptions {
  Compression compression = Compression::kZstd;
  int zstd_level = 3;
  // 4, 8, 16 or 32 KiB: containerd/overlaybd cannot read back a larger block if compression did not shrink
  // it.
  uint64_t block_bytes = 4 * kKiB;
  // Whether to add the tar wrapper, which layers have in registries.
  bool tar = false;
};

// Writes `contents` as a ZFile with checksums, using every core, and returns the size written. It does not
// sync. `fd` is an empty file or, without `tar`, a pipe. In a file the header is filled in at the end, which
// saves remote readers a request for the trailer. The same contents, options and library versions give the
// same bytes. Bad options are kUsage.
uint64_t compress(const ByteSource& contents, int fd, const std::string& name,
                  const CompressOptions& options = {}, Progress& progress = no_progress());

// Writes all of a source in order, reading ahead on every core. This is how a blob's contents are
// decompressed. `on_bytes` is called with each piece that is written.
void copy_source(const ByteSource& contents, int fd, const std::string& name,
                 Progress& progress = no_progress(), const std::function<void(ByteView)>& on_bytes = {});

}  // namespace aenv::layer
