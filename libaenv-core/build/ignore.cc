#include "build/ignore.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "base/typed_text.h"

namespace aenv::build {
namespace {

// Each character of a path may keep this many nodes of the matchers busy.
constexpr uint64_t kVisitsPerCharacter = 256;

// Without repeated slashes, "." or a slash at the end. A ".." at the start stays, and so matches nothing.
std::string clean_pattern(std::string_view pattern) {
  check_limit(pattern.size(), kMaxPathBytes, "bytes in a pattern");
  std::string clean = std::filesystem::path(pattern).lexically_normal();
  if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  return clean;
}

std::optional<uint32_t> last_match(const Matcher& matcher, const Matcher::Attempts& attempts) {
  std::optional<uint32_t> last;
  for (const Matcher::Attempt& attempt : attempts) {
    if (!matcher.matched(attempt).empty()) last = std::max(last.value_or(0), matcher.matched(attempt).back());
  }
  return last;
}

// The first pattern after `number` that has matched.
std::optional<uint32_t> next_match(const Matcher& matcher, const Matcher::Attempts& attempts, uint32_t number) {
  std::optional<uint32_t> first;
  for (const Matcher::Attempt& attempt : attempts) {
    const std::vector<uint32_t>& matched = matcher.matched(attempt);
    const auto next = std::ranges::upper_bound(matched, number);
    if (next != matched.end()) first = std::min(first.value_or(*next), *next);
  }
  return first;
}

}  // namespace

std::vector<std::string> clean_components(std::string_view path) {
  std::vector<std::string> names;
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") {
      if (!names.empty()) names.pop_back();
    } else if (!name.empty() && name != ".") {
      names.emplace_back(name);
    }
  }
  return names;
}

IgnoreRules IgnoreRules::parse(std::string_view bytes, std::string_view file_name) {
  IgnoreRules rules;
  const std::string text = decode_typed_text(bytes, file_name);
  size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (line.starts_with('#') || trim(line).empty()) continue;
    with_context(fmt::format("{} line {}", file_name, number), [&] {
      const bool is_exception = trim(line).starts_with('!');
      std::string pattern = clean_pattern(trim(trim(line).substr(is_exception ? 1 : 0)));
      if (pattern.size() > 1 && pattern.starts_with('/')) pattern.erase(0, 1);
      rules.add(is_exception ? "!" + pattern : pattern);
    });
  }
  return rules;
}

void IgnoreRules::add(std::string_view pattern) {
  const std::string clean = clean_pattern(trim(pattern));
  if (clean.empty()) return;
  if (clean == "!") fail(ErrorKind::kDamaged, "a '!' needs a pattern after it");
  const bool is_exception = clean.starts_with('!');
  (is_exception ? exceptions_ : exclusions_).add(parse_path_pattern(clean.substr(is_exception ? 1 : 0)), ++count_);
}

IgnoreRules::Verdict IgnoreRules::judge(std::string_view path) const {
  Verdict verdict;
  if (count_ == 0) return verdict;
  budget_.grant(kVisitsPerCharacter * Matcher::kVisitUnits);
  exclusions_.begin(verdict.exclusions, 0, budget_);
  exceptions_.begin(verdict.exceptions, 0, budget_);
  for (const std::string& name : clean_components(path)) verdict = judge(verdict, name);
  return verdict;
}

IgnoreRules::Verdict IgnoreRules::judge(const Verdict& folder, std::string_view name) const {
  Verdict verdict = folder;
  if (folder.exclusions.empty() && folder.exceptions.empty()) return verdict;
  budget_.grant((name.size() + 1) * kVisitsPerCharacter * Matcher::kVisitUnits);
  const auto advance = [&](std::u32string_view text) {
    exclusions_.advance(verdict.exclusions, text, budget_);
    exceptions_.advance(verdict.exceptions, text, budget_);
  };
  advance(to_characters(name));
  verdict.last_exclusion = std::max(verdict.last_exclusion, last_match(exclusions_, verdict.exclusions));
  // Only the first exception after the last exclusion changes anything, so only that one is passed down.
  if (verdict.last_exclusion > verdict.last_exception) {
    verdict.last_exception =
        std::max(verdict.last_exception, next_match(exceptions_, verdict.exceptions, *verdict.last_exclusion));
  }
  verdict.ignored = verdict.last_exclusion > verdict.last_exception;
  advance(U"/");
  return verdict;
}

bool IgnoreRules::may_except_below(const Verdict& folder) const {
  return std::ranges::any_of(folder.exceptions, [&](const Matcher::Attempt& attempt) {
    return exceptions_.last_candidate(attempt) > folder.last_exclusion;
  });
}

}  // namespace aenv::build
