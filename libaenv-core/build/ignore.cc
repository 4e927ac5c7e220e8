#include "build/ignore.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "base/typed_text.h"
#include "build/line_ends.h"

namespace aenv::build {
namespace {

// The budget allows this many visits to the matchers' nodes for each character of a path.
constexpr uint64_t kVisitsPerCharacter = 256;

// Removes repeated slashes, "." components and a trailing slash. A leading ".." stays, so that pattern
// matches no path.
std::string clean_pattern(std::string_view pattern) {
  check_limit(pattern.size(), kMaxPathBytes, "bytes in a pattern");
  std::string clean = std::filesystem::path(pattern).lexically_normal();
  if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  return clean;
}

// Returns the lowest pattern number above `number` among the patterns that are already in force or have just
// matched.
std::optional<uint32_t> next_match(const Matcher& matcher, const IgnoreRules::Candidates& candidates,
                                   uint32_t number) {
  std::optional<uint32_t> first;
  const auto consider = [&](const std::vector<uint32_t>& numbers) {
    const auto next = std::ranges::upper_bound(numbers, number);
    if (next != numbers.end()) first = std::min(first.value_or(*next), *next);
  };
  consider(candidates.in_force);
  for (const Matcher::Attempt& attempt : candidates.attempts) consider(matcher.matched(attempt));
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
  check_line_ends(text, file_name);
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
  if (clean == "!") fail(ErrorCode::kDamaged, "a '!' needs a pattern after it");
  const bool is_exception = clean.starts_with('!');
  (is_exception ? exceptions_ : exclusions_)
      .add(parse_path_pattern(clean.substr(is_exception ? 1 : 0)), ++count_);
}

IgnoreRules::Verdict IgnoreRules::evaluate(std::string_view path) const {
  Verdict verdict;
  if (count_ == 0) return verdict;
  budget_.grant(kVisitsPerCharacter * Matcher::kVisitUnits);
  exclusions_.begin(verdict.exclusions.attempts, 0, budget_);
  exceptions_.begin(verdict.exceptions.attempts, 0, budget_);
  for (const std::string& name : clean_components(path)) verdict = evaluate(verdict, name);
  return verdict;
}

IgnoreRules::Verdict IgnoreRules::evaluate(const Verdict& folder, std::string_view name) const {
  Verdict verdict = folder;
  budget_.grant((name.size() + 1) * kVisitsPerCharacter * Matcher::kVisitUnits);
  budget_.spend(folder.exclusions.in_force.size() + folder.exceptions.in_force.size());
  if (folder.exclusions.attempts.empty() && folder.exceptions.attempts.empty()) return verdict;
  const auto advance = [&](std::u32string_view text) {
    exclusions_.advance(verdict.exclusions.attempts, text, budget_);
    exceptions_.advance(verdict.exceptions.attempts, text, budget_);
  };
  advance(to_characters(name));
  decide(verdict);
  advance(U"/");
  return verdict;
}

// Sets `verdict.ignored`. It goes through the patterns in order, jumping each time to the next matching
// pattern that reverses the verdict.
void IgnoreRules::decide(Verdict& verdict) const {
  verdict.ignored = false;
  for (uint32_t number = 0;; verdict.ignored = !verdict.ignored) {
    Candidates& candidates = verdict.ignored ? verdict.exceptions : verdict.exclusions;
    std::vector<uint32_t>& in_force = candidates.in_force;
    budget_.spend((candidates.attempts.size() + 1) * Matcher::kVisitUnits);
    const auto next = next_match(verdict.ignored ? exceptions_ : exclusions_, candidates, number);
    if (!next) return;
    number = *next;
    const auto position = std::ranges::lower_bound(in_force, number);
    if (position != in_force.end() && *position == number) continue;
    budget_.spend(static_cast<uint64_t>(in_force.end() - position));
    in_force.insert(position, number);
  }
}

bool IgnoreRules::may_except_below(const Verdict& folder) const {
  return std::ranges::any_of(folder.exceptions.attempts, [&](const Matcher::Attempt& attempt) {
    return exceptions_.last_candidate(attempt) > folder.exclusions.in_force.back();
  });
}

}  // namespace aenv::build
