#include "base/spelling.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "base/text.h"

namespace aenv {
namespace {

// Longer words are never suggested, because comparing two words costs the product of their lengths.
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
