#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/deadline.h"

namespace aenv {

// The parsers accept any letter case. On bad input they throw kUsage, with a message that shows the accepted
// forms.

// Parses a size such as "4096", "512M", "4G", "4GiB", "1.5g". Every suffix is a power of 1024.
uint64_t parse_size(std::string_view text);
// Parses a duration such as "90" (seconds), "250ms", "30s", "5m", "2h", "7d", "1.5s", "1h30m".
Milliseconds parse_duration(std::string_view text);
uint64_t parse_count(std::string_view text, uint64_t min, uint64_t max);

// Formats a size for people to read, such as "512 B", "1.5 GiB".
std::string format_size(uint64_t size_bytes);

// The current time in RFC 3339 form, UTC, with microseconds, so that times sort as text.
std::string timestamp_now();

}  // namespace aenv
