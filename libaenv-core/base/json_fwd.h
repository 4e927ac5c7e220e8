#pragma once

// Declares Json for use in headers. The full library adds seconds to each file that includes it.
#include <nlohmann/json_fwd.hpp>

namespace aenv {

using Json = nlohmann::json;

}  // namespace aenv
