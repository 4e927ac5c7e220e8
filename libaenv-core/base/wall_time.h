#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace aenv {

using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

WallTime wall_time();
int64_t unix_seconds(WallTime time);
// Times in RFC 3339 form. format_time writes UTC, and parse_time accepts any offset.
std::string format_time(WallTime time);
std::optional<WallTime> parse_time(std::string_view text);

}  // namespace aenv
