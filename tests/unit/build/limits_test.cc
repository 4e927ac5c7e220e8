#include "build/limits.h"

#include "build/ignore.h"
#include "unit/build/planning.h"

namespace aenv::build {
namespace {

// `count` copies of a piece, in each of which "@" is its number.
std::string repeated(std::string_view piece, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    for (const char letter : piece) text += letter == '@' ? std::to_string(i) : std::string(1, letter);
  }
  return text;
}

TEST(Limits, EachRefusalNamesItsLimit) {
  expect_rejected(repeated("FROM base\n", kMaxStages + 1),
                  "f line 4097: it is over the limit of 4096 stages");
  expect_rejected("FROM base\n" + repeated("CMD\n", kMaxInstructions), "100000 instructions");
  expect_rejected("FROM base\nRUN " + std::string(kMaxInstructionBytes + 1, 'x'), "bytes in an instruction");
  expect_rejected("FROM base\nCOPY " + repeated("--link ", kMaxFlags + 1) + "a b", "1000 flags");
  expect_rejected("FROM base\nRUN " + repeated("<<A ", kMaxDocuments + 1), "1000 here-documents");
  expect_rejected("FROM base\nCOPY " + repeated("a ", kMaxSources + 2), "10000 sources");
  expect_rejected("FROM base\nWORKDIR " + std::string(kMaxPathBytes, 'x'), "4095 bytes in a path");
  expect_rejected("FROM base\nUSER " + repeated("${A:-", kMaxNesting + 1), "64 variables within one another");
  expect_rejected("FROM base\n" + repeated("RUN true\n", 201), "at most 200 layers");
}

TEST(Limits, ASmallFileCannotExpandWithoutEnd) {
  expect_rejected("ARG A=xxxxxxxx\n" + repeated("ARG A=${A//x/$A}\n", 4) + "FROM base", "over the limit");
  expect_rejected("ARG A=x\n" + repeated("ARG A=$A$A\n", 30) + "FROM base", "bytes in an expanded value");
  expect_rejected("ARG A=x\n" + repeated("ARG A=$A$A\n", 20) + repeated("ARG B@=$A\n", 300) + "FROM base",
                  "over the limit of 256 MiB");
}

TEST(Limits, TheLongestChainOfStagesIsPlanned) {
  std::string text = "FROM base AS s0\n";
  for (size_t i = 1; i < kMaxStages; ++i) text += fmt::format("FROM s{} AS s{}\n", i - 1, i);
  EXPECT_EQ(plan_of(text).stages.size(), kMaxStages);
}

TEST(Limits, TenTimesTheDockerfileIsAboutTenTimesTheWork) {
  for (const auto& [before, piece, after] : std::vector<std::array<std::string_view, 3>>{
           {"", "ENV A@=b\n", "RUN true"},
           {"", "ARG A@=$PATH\n", "RUN true"},
           {"LABEL", " a@=b", ""},
           {"COPY --from=x", " a@", " /d/"},
           {"ENV A=", "a", "\nENV B=${A//*b/x}${A%%a*b}${A//a/bb}"}}) {
    const auto work = [before = before, piece = piece, after = after](size_t count) {
      return plan_of(fmt::format("FROM base\n{}{}{}", before, repeated(piece, count), after)).work;
    };
    EXPECT_LT(work(3000), 12 * work(300)) << piece;
    EXPECT_GT(work(3000), 5 * work(300)) << piece;
  }
}

TEST(Limits, APathCostsTheSameHoweverManyOrdinaryPatternsThereAre) {
  const auto work = [](size_t count) {
    const auto rules = IgnoreRules::parse(repeated("**/*.ext@\nbuild@/**\n!build@/keep\n", count), "f");
    EXPECT_TRUE(rules.ignores("src/deep/file.ext7"));
    EXPECT_FALSE(rules.ignores("build7/keep"));
    return rules.work();
  };
  EXPECT_EQ(work(2000), work(20));
}

}  // namespace
}  // namespace aenv::build
