#include "base/wall_time.h"

#include <ctime>

#include "base/format.h"

namespace aenv {

WallTime wall_time() { return std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now()); }

int64_t unix_seconds(WallTime time) {
  return std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
}

std::string format_time(WallTime time) {
  const time_t seconds = unix_seconds(time);
  tm parts{};
  ::gmtime_r(&seconds, &parts);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", parts.tm_year + 1900, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                     time.time_since_epoch().count() - seconds * 1'000'000);
}

std::optional<WallTime> parse_time(std::string_view text) {
  const std::string whole(text);
  tm parts{};
  const char* rest = ::strptime(whole.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  WallTime time(std::chrono::seconds(::timegm(&parts)));
  if (*rest == '.') {
    for (int64_t unit = 100'000; std::isdigit(static_cast<unsigned char>(*++rest)) != 0; unit /= 10)
      time += WallTime::duration((*rest - '0') * unit);
  }
  rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  return time - std::chrono::seconds(parts.tm_gmtoff);
}

}  // namespace aenv
