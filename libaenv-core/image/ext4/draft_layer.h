#pragma once

#include "base/random.h"
#include "storage/layer/early_writeback.h"
#include "storage/store/workspace.h"

namespace aenv::image {

// A layer file that is being written, from front to back, in a workspace.
class DraftLayer {
 public:
  static constexpr const char* kName = "a new layer in the state directory";

  explicit DraftLayer(const store::Workspace& workspace)
      : path_(workspace.folder() / random_hex(16)), fd_(open_file(path_, O_RDWR | O_CREAT | O_EXCL)) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  // Call this with every byte of the file, in order. It hashes the bytes, and starts the writeback of earlier
  // ones, so that publishing has little left to sync.
  void note(ByteView bytes) { early_writeback_.note(bytes); }
  store::NewLayer finish() { return {path_, early_writeback_.finish()}; }

 private:
  Path path_;
  UniqueFd fd_;
  layer::EarlyWriteback early_writeback_{fd_.get()};
};

}  // namespace aenv::image
