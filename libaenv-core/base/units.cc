#include "base/units.h"

#include <array>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "base/wall_time.h"

namespace aenv {
namespace {

struct Unit {
  std::string_view suffix;
  uint64_t scale;
};

// Takes one number and its suffix off the front of `text`. Results stay below 2^62.
std::optional<uint64_t> take_quantity(std::string_view& text, std::span<const Unit> units) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  text = trim(text.substr(number.size()));
  const std::string_view suffix = text.substr(0, text.find_first_of("0123456789"));
  text.remove_prefix(suffix.size());

  const size_t point = std::min(number.find('.'), number.size());
  const std::string_view decimals = number.substr(std::min(point + 1, number.size()));
  const auto whole = point == 0 && !decimals.empty() ? 0 : parse_unsigned(number.substr(0, point));
  const auto millionths = parse_unsigned((std::string(decimals) + "000000").substr(0, 6));
  if (!whole || !millionths || decimals.find('.') != std::string_view::npos) return std::nullopt;
  for (const Unit& unit : units) {
    if (unit.suffix != suffix || *whole >= (uint64_t{1} << 62) / unit.scale) continue;
    return *whole * unit.scale + *millionths * unit.scale / 1'000'000;
  }
  return std::nullopt;
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  constexpr uint64_t kTiB = 1024 * kGiB;
  static constexpr auto kUnits = std::to_array<Unit>({
      {"", 1},
      {"b", 1},
      {"k", kKiB},
      {"kb", kKiB},
      {"ki", kKiB},
      {"kib", kKiB},
      {"m", kMiB},
      {"mb", kMiB},
      {"mi", kMiB},
      {"mib", kMiB},
      {"g", kGiB},
      {"gb", kGiB},
      {"gi", kGiB},
      {"gib", kGiB},
      {"t", kTiB},
      {"tb", kTiB},
      {"ti", kTiB},
      {"tib", kTiB},
  });
  const std::string lower = to_lower(trim(text));
  std::string_view rest = lower;
  const auto size = take_quantity(rest, kUnits);
  if (!size || !rest.empty()) fail(ErrorCode::kUsage, "'{}' is not a size; write 512M, 4G or 4GiB", text);
  return *size;
}

Milliseconds parse_duration(std::string_view text) {
  static constexpr auto kUnits = std::to_array<Unit>(
      {{"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60'000}, {"h", 3'600'000}, {"d", 86'400'000}});
  constexpr uint64_t kCenturyMs = uint64_t{36'500} * 86'400'000;  // clocks overflow not far beyond
  const std::string lower = to_lower(trim(text));
  std::string_view rest = lower;
  uint64_t total_ms = 0;
  for (bool first = true; first || !rest.empty(); first = false) {
    // Only the first number may lack a unit, and then means seconds. In "1h30", the 30 could as well mean
    // minutes.
    const auto part = take_quantity(rest, std::span(kUnits).subspan(first ? 0 : 1));
    if (!part || (total_ms += *part) > kCenturyMs) {
      fail(ErrorCode::kUsage, "'{}' is not a duration; write 90, 30s, 5m or 7d", text);
    }
  }
  return Milliseconds(total_ms);
}

uint64_t parse_count(std::string_view text, uint64_t min, uint64_t max) {
  const auto count = parse_unsigned(trim(text));
  if (!count || *count < min || *count > max) {
    fail(ErrorCode::kUsage, "'{}' is not a whole number from {} to {}", text, min, max);
  }
  return *count;
}

std::string format_size(uint64_t size_bytes) {
  static constexpr std::array kNames{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (size_bytes < kKiB) return fmt::format("{} B", size_bytes);
  double size = static_cast<double>(size_bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1023.95; size /= 1024) ++unit;
  return fmt::format("{:.1f} {}", size, kNames[unit]);
}

std::string timestamp_now() { return format_time(wall_time()); }

}  // namespace aenv
