#pragma once

// Includes the smallest header that declares fmt::format. That is core.h before fmt 11, which added base.h.
#if __has_include(<fmt/base.h>)
#include <fmt/format.h>
#else
#include <fmt/core.h>
#endif
