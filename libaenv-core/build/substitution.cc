#include "build/substitution.h"

#include <algorithm>

#include "build/matcher.h"

namespace aenv::build {
namespace {

struct Range {
  size_t start = 0;
  size_t end = 0;
};

// Returns the leftmost match that begins at a position from `first_start` to `last_start`.
std::optional<Range> search(const Matcher& matcher, std::u32string_view text, size_t first_start,
                            size_t last_start, Extent extent, Budget& budget) {
  std::optional<Range> found;
  Matcher::Attempts attempts;
  for (size_t at = first_start;; ++at) {
    if (!found && at <= last_start) matcher.begin(attempts, at, budget);
    const auto whole = std::ranges::find_if(
        attempts, [&](const Matcher::Attempt& attempt) { return !matcher.matched(attempt).empty(); });
    if (whole != attempts.end()) {
      found = {whole->start, at};
      if (extent == Extent::kShortest) return found;
      std::erase_if(attempts, [&](const Matcher::Attempt& attempt) { return attempt.start > found->start; });
    }
    if (attempts.empty() || at == text.size()) return found;
    matcher.advance(attempts, text.substr(at, 1), budget);
  }
}

void pay_for_reading(std::string_view value, std::string_view pattern, Budget& budget) {
  budget.spend(value.size() * sizeof(char32_t) + pattern.size() * Budget::kEntryUnits);
}

}  // namespace

std::string remove_match(std::string_view value, std::string_view pattern, End end, Extent extent,
                         Budget& budget) {
  pay_for_reading(value, pattern, budget);
  Pattern tokens = parse_variable_pattern(pattern);
  std::u32string text = to_characters(value);
  // To match a suffix, reverse both the pattern and the text, and match a prefix.
  if (end == End::kBack) {
    std::ranges::reverse(tokens);
    std::ranges::reverse(text);
  }
  if (const auto found = search(Matcher(tokens), text, 0, 0, extent, budget)) text.erase(0, found->end);
  if (end == End::kBack) std::ranges::reverse(text);
  return to_bytes(text);
}

std::string replace_matches(std::string_view value, std::string_view pattern, std::string_view replacement,
                            Occurrences occurrences, Budget& budget) {
  pay_for_reading(value, pattern, budget);
  const Matcher matcher(parse_variable_pattern(pattern));
  const std::u32string characters = to_characters(value);
  const std::u32string_view text = characters;
  std::string result;
  std::optional<size_t> last_end;
  for (size_t from = 0; from <= text.size() && !(last_end && occurrences == Occurrences::kFirst);) {
    const auto found = search(matcher, text, from, text.size(), Extent::kLongest, budget);
    if (!found) break;
    from = std::max(found->end, found->start + 1);
    if (found->end == last_end) continue;  // skip an empty match directly after another match
    const size_t kept = last_end.value_or(0);
    result.append(to_bytes(text.substr(kept, found->start - kept))).append(replacement);
    budget.spend(replacement.size());
    check_limit(result.size(), kMaxExpandedBytes, "bytes in an expanded value");
    last_end = found->end;
  }
  return result + to_bytes(text.substr(last_end.value_or(0)));
}

}  // namespace aenv::build
