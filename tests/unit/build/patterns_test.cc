#include <fnmatch.h>

#include <random>

#include "base/text.h"
#include "build/ignore.h"
#include "build/substitution.h"
#include "unit/support.h"

namespace aenv::build {
namespace {

using Words = std::vector<std::string>;

Words pick(std::mt19937& random, const Words& pieces, size_t max_count) {
  Words picked(1 + random() % max_count);
  for (std::string& piece : picked) piece = pieces[random() % pieces.size()];
  return picked;
}

bool glob_matches(const std::string& pattern, const std::string& text) {
  return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

TEST(IgnoreRules, MatchAsInADockerignoreFile) {
  const auto rules = IgnoreRules::parse(
      "\xef\xbb\xbf*.md\r\n# note\r\n!README.md\r\n /build/ \r\n**/*.o\r\nlogs/**\r\n*/temp?\r\n"
      "**.bak\n./x/../[^a-c][[:digit:]]\n\\*\ncaf?\n",
      "f");
  for (const char* path :
       {"a.md", "build", "build/x/y", "a.o", "x/y/a.o", "logs/a", "x/temp1/y", "x/y.bak", "d1", "*", "café"})
    EXPECT_TRUE(rules.ignores(path)) << path;
  for (const char* path :
       {"README.md", "x/a.md", "x/build", "logs", "temp1", "x/y/temp1", "# note", "b1", "dd"})
    EXPECT_FALSE(rules.ignores(path)) << path;
}

TEST(IgnoreRules, AMalformedPatternIsNamedWithItsLine) {
  for (const std::string pattern : {"!", "[a", "a\\", "[[:odd:]]"}) {
    test::expect_error(ErrorCode::kDamaged, "f line 2: ", [&] { IgnoreRules::parse("a\n" + pattern, "f"); });
  }
}

TEST(IgnoreRules, LinesThatEndWithOnlyACarriageReturnAreRefused) {
  test::expect_error(ErrorCode::kDamaged, "with CR alone", [] { IgnoreRules::parse(".env\r*.log\r", "f"); });
  EXPECT_TRUE(IgnoreRules::parse(".env\nIcon[\r]\n", "f").ignores("Icon\r"));
}

// Name by name, with backtracking. At the end, "**" needs a name to match.
bool path_matches(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return pattern.empty() && path.empty();
  if (pattern[0] != "**")
    return glob_matches(pattern[0], path[0]) && path_matches(pattern.subspan(1), path.subspan(1));
  return pattern.size() == 1 || path_matches(pattern.subspan(1), path) ||
         path_matches(pattern, path.subspan(1));
}

struct Rule {
  Words pattern;
  bool is_exception = false;
};

// From the root down. A rule is tried only where it would change the verdict, and once it has matched a
// folder it holds for all within.
bool is_ignored(const std::vector<Rule>& rules, std::span<const std::string> path) {
  std::vector<bool> holds(rules.size());
  bool ignored = false;
  for (size_t depth = 1; depth <= path.size(); ++depth) {
    ignored = false;
    for (size_t i = 0; i < rules.size(); ++i) {
      if (rules[i].is_exception == ignored && path_matches(rules[i].pattern, path.first(depth)))
        holds[i] = true;
      if (holds[i]) ignored = !rules[i].is_exception;
    }
  }
  return ignored;
}

TEST(IgnoreRules, AgreeWithTryingEachRuleInTurn) {
  std::mt19937 random(1);
  for (int round = 0; round < 1500; ++round) {
    std::vector<Rule> rules(1 + random() % 5);
    std::string text;
    for (Rule& rule : rules) {
      rule = {pick(random, {"a", "b", "*", "a*", "?b", "[ab]", "**"}, 3), random() % 2 == 0};
      const auto doubled =
          std::ranges::unique(rule.pattern, [](auto& one, auto& next) { return one == "**" && next == one; });
      rule.pattern.erase(doubled.begin(), doubled.end());
      text += (rule.is_exception ? "!" : "") + join(rule.pattern, "/") + "\n";
    }
    const IgnoreRules parsed = IgnoreRules::parse(text, "f");
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Words path = pick(random, {"a", "b", "ab"}, 4);
      const bool ignored = is_ignored(rules, path);
      ASSERT_EQ(parsed.ignores(join(path, "/")), ignored) << text << join(path, "/");
      // A walk must not skip a folder that holds something to keep.
      const IgnoreRules::Verdict top = parsed.evaluate(path[0]);
      ASSERT_TRUE(ignored || !top.ignored || parsed.may_except_below(top)) << text << join(path, "/");
    }
  }
}

TEST(Substitution, RemovesWhatTryingEveryLengthWould) {
  std::mt19937 random(1);
  Budget budget = Budget::for_plan();
  for (int round = 0; round < 3000; ++round) {
    const std::string value = join(pick(random, {"a", "b", "/"}, 7), "");
    const std::string pattern = join(pick(random, {"a", "b", "*", "?"}, 4), "");
    const bool front = random() % 2 == 0;
    const bool longest = random() % 2 == 0;
    std::optional<std::string> expected;
    for (size_t length = 0; length <= value.size() && (longest || !expected); ++length) {
      const size_t cut = front ? length : value.size() - length;
      if (glob_matches(pattern, front ? value.substr(0, cut) : value.substr(cut)))
        expected = front ? value.substr(cut) : value.substr(0, cut);
    }
    ASSERT_EQ(remove_match(value, pattern, front ? End::kFront : End::kBack,
                           longest ? Extent::kLongest : Extent::kShortest, budget),
              expected.value_or(value))
        << value << " " << pattern;
  }
}

TEST(Substitution, ReplacesTheLongestOfTheFirstMatches) {
  Budget budget = Budget::for_plan();
  EXPECT_EQ(replace_matches("xabxab.", "a*b", "-", Occurrences::kFirst, budget), "x-.");
  EXPECT_EQ(replace_matches("äaöa", "?a", "-", Occurrences::kAll, budget), "--");
  EXPECT_EQ(replace_matches("abc", "*", "-", Occurrences::kAll, budget), "-");
  EXPECT_EQ(replace_matches("a[b]", "[b]", "-", Occurrences::kAll, budget), "a-");
}

}  // namespace
}  // namespace aenv::build
