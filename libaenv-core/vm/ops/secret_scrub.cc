#include "vm/ops/secret_scrub.h"

namespace aenv::vm {

void blank_secrets(store::Workspace& /*workspace*/, Checkpoint& /*checkpoint*/,
                   const std::vector<std::string>& /*values*/, Progress& /*progress*/) {
  fail(ErrorCode::kFailed, "secrets cannot be removed from a disk yet");
}

}  // namespace aenv::vm
