#pragma once

#include <string>
#include <string_view>

namespace aenv::service {

// The first 32 digits, with dashes.
std::string as_uuid(std::string_view hex);
bool is_uuid(std::string_view text);

}  // namespace aenv::service
