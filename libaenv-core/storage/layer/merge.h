#pragma once

#include <functional>
#include <string>

#include "base/progress.h"
#include "storage/layer/stack.h"

namespace aenv::layer {

// Writes one sealed layer that reads as the stack does, and does not sync. Zeroed mappings are kept, so the
// result can also replace the top part of a deeper stack. `progress` advances by the bytes of data copied.
// `on_bytes` is passed on to LayerWriter.
void merge(const Stack& stack, int fd, const std::string& name, Progress& progress = no_progress(),
           std::function<void(ByteView)> on_bytes = {});

}  // namespace aenv::layer
