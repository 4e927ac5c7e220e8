#pragma once

// fmt::format, from the lightest header that has it. That was core.h until fmt 11 brought base.h.
#if __has_include(<fmt/base.h>)
#include <fmt/format.h>
#else
#include <fmt/core.h>
#endif
