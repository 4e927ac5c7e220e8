#pragma once

#include "base/progress.h"

namespace aenv::image {

class LayerDevice;
class TarReader;

// Carries out an OCI layer's additions, replacements and whiteouts on the ext4 in `device`. Errors name the
// entry.
void apply_layer(TarReader& archive, LayerDevice& device, Progress& progress);

}  // namespace aenv::image
