#include "base/typed_text.h"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cstdint>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace aenv {
namespace {

// Not with iconv, whose converter is a module that a host with only our archive does not have.
std::string from_utf16(std::string_view bytes, std::string_view what) {
  namespace utf = boost::locale::utf;
  std::u16string units;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const std::byte* unit = &as_bytes(bytes)[at];
    units += static_cast<char16_t>(bytes[0] == '\xff' ? load_le<uint16_t>(unit) : load_be<uint16_t>(unit));
  }
  std::string text;
  size_t decoded_bytes = 2;
  for (auto next = units.begin(); decoded_bytes < bytes.size();
       decoded_bytes = 2 + 2 * static_cast<size_t>(next - units.begin())) {
    const utf::code_point point = utf::utf_traits<char16_t>::decode(next, units.end());
    if (!utf::is_valid_codepoint(point))
      fail(ErrorCode::kDamaged, "{}: broken UTF-16 at byte {}; save it as UTF-8", what, decoded_bytes);
    utf::utf_traits<char>::encode(point, std::back_inserter(text));
  }
  return text;
}

// Comparing two words costs the product of their lengths.
constexpr size_t kMaxSuggestionBytes = 100;

// How many letters must be added, dropped, changed or swapped with the next.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string decode_typed_text(std::string_view bytes, std::string_view what) {
  std::string converted;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    converted = from_utf16(bytes, what);
    bytes = converted;
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\0') {
      fail(ErrorCode::kDamaged, "{} line {}: holds a NUL byte, so it is not text; save it as UTF-8", what,
           std::count(text.begin(), text.end(), '\n') + 1);
    }
    if (!bytes.substr(i).starts_with("\r\n")) text += bytes[i];
  }
  return text;
}

std::string_view closest_word(std::string_view typed, std::span<const std::string_view> known) {
  const std::string lower = to_lower(typed);
  std::string_view closest;
  size_t min = SIZE_MAX;
  for (const std::string_view word : known) {
    const size_t allowed = word.size() <= 4 ? 1 : 2;
    if (word.size() > kMaxSuggestionBytes || lower.size() > word.size() + allowed) continue;
    const size_t distance = edit_distance(lower, to_lower(word));
    if (distance <= allowed && distance < min) {
      min = distance;
      closest = word;
    }
  }
  return closest;
}

}  // namespace aenv
