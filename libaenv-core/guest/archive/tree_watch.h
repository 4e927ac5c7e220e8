#pragma once

#include "base/file.h"
#include "guest/archive/exclusions.h"

namespace aenv::guest {

// Writes one byte to `output` once it watches the file or tree `top`, and another after each burst of
// changes. Changes to what `exclusions` match do not count. Returns when the reader of `output` has gone.
void report_changes(const Path& top, const Exclusions& exclusions, int output);

}  // namespace aenv::guest
