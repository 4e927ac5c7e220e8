#pragma once

#include <cstddef>
#include <string>

namespace aenv {

// The bytes come from the kernel's random generator, and are suitable for keys.
std::string random_bytes(size_t count);
std::string random_hex(size_t digits);

}  // namespace aenv
