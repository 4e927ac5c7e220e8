#include <random>

#include "base/text.h"
#include "image/repo/xml.h"
#include "matrix/combinations.h"
#include "matrix/junit.h"
#include "matrix/tap.h"
#include "unit/support.h"

namespace aenv::matrix {
namespace {

using ::testing::ElementsAre;

std::vector<Cell> cells_of(const std::string& text) { return expand(yaml::parse(text, "m")); }

std::vector<std::string> titles_of(const std::string& text) {
  std::vector<std::string> titles;
  for (const Cell& cell : cells_of(text)) titles.push_back(cell.title());
  return titles;
}

void expect_rejected(const std::string& text, const std::string& words) {
  test::expect_error(ErrorCode::kDamaged, words, [&] { cells_of(text); });
}

TEST(Cells, TheFirstVariableChangesSlowestAndValuesStayAsTyped) {
  EXPECT_THAT(titles_of("v: [3.10, 3.1]\ntls: [no, null]\n"),
              ElementsAre("v=3.10 tls=no", "v=3.10 tls=null", "v=3.1 tls=no", "v=3.1 tls=null"));
  EXPECT_THAT(titles_of("strategy:\n  matrix:\n    a: [1]\n"), ElementsAre("a=1"));
}

TEST(Cells, AnIncludeJoinsEveryCellWhoseOwnValuesItLeavesAlone) {
  EXPECT_THAT(titles_of(R"(
db: [pg, lite]
cc: [gcc, clang]
include:
  - opt: O1
  - {opt: O3, cc: gcc}
  - {db: pg, port: 5432}
  - db: maria
  - {db: maria, cc: gcc}
)"),
              ElementsAre("db=pg cc=gcc opt=O3 port=5432", "db=pg cc=clang opt=O1 port=5432",
                          "db=lite cc=gcc opt=O3", "db=lite cc=clang opt=O1", "db=maria", "db=maria cc=gcc"));
  EXPECT_THAT(titles_of("include: [{a: 1}, {b: 2}]"), ElementsAre("a=1", "b=2"));
}

TEST(Cells, AnExcludeMatchesInPartAndComesBeforeAnyInclude) {
  EXPECT_THAT(
      titles_of("Include: [{a: 1, b: y}]\nEXCLUDE: [{a: 1}, {a: 2, b: x}]\na: [1, 2, 1.0]\nb: [x, y]"),
      ElementsAre("a=2 b=y", "a=1.0 b=x", "a=1.0 b=y", "a=1 b=y"));
}

TEST(Cells, AMapGivesAVariableForEachKey) {
  EXPECT_THAT(titles_of("cc: [{name: gcc, v: 12}, {name: gcc}, {name: tcc}]\nexclude: [{cc: {name: tcc}}]\n"
                        "include: [{cc: {v: 12}, lto: on}]"),
              ElementsAre("cc_name=gcc cc_v=12 lto=on", "cc_name=gcc"));
}

TEST(Cells, ANameThatAShellCannotReadComesInAFormThatItCan) {
  EXPECT_THAT(cells_of("node-version: [20]\na-b: [1]\na_b: [2]").at(0).environment(),
              ElementsAre("node-version=20", "node_version=20", "a-b=1", "a_b=2"));
}

TEST(Cells, AMistakeIsNamedWithItsLine) {
  expect_rejected("a: [1]\nexclude:\n\t- a: 1\n", "line 3 is indented with a tab");
  expect_rejected("a: [1]\nexclude:\n  - a:\u00a01\n    b: 2\n", "line 3 has a no-break space");
  expect_rejected("strategy:\n  matrix:\n    a: [1]\n  max-parallel: 2\n",
                  "line 4: 'max-parallel' does not belong");
  expect_rejected("a: [1]\nexlude:\n  - a: 1\n", "m line 2: unknown key 'exlude'; did you mean 'exclude'?");
  expect_rejected("python: [1]\na: [1]\nexclude:\n  - a: 1\n    pyhton: 1\n",
                  "m line 5: exclude names 'pyhton', which is not a variable of the matrix; did you mean "
                  "'python'?");
  expect_rejected("a: 1, 2\n", "m line 1: expected a list for 'a'; write a: [1, 2]");
  expect_rejected("a: [1]\nb:\n", "m line 2: 'b' has no values");
  expect_rejected("a: [[1, 2]]\n", "m line 1: expected one value for 'a', not a list");
  expect_rejected("a=b: [1]\n", "cannot be the name");
  expect_rejected("a: [{b: 1}]\na_b: [2]\n", "m line 2: 'a_b' is set twice");
  expect_rejected("a: [1]\nexclude: [{}]\n", "names no variable");
  expect_rejected("a: [1]\ninclude:\n  a: 2\n", "m line 3: expected a list for include");
  expect_rejected("a: [1]\nexclude: [{a: 1}]\n", "every cell is excluded");
  expect_rejected("fail-fast: false\nmatrix: {a: [1]}\n", "use --fail-fast");
  expect_rejected("", "no variables");
  std::string huge;
  for (char name = 'a'; name <= 'z'; ++name)
    huge += fmt::format("{}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n", name);
  expect_rejected(huge, "m line 5: with 'e' the matrix has more than 10000 cells");
}

std::string repeated(size_t count, fmt::format_string<size_t&> format) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format(format, i);
  return text;
}

TEST(Cells, EachLimitIsNamed) {
  const std::string all_cells = fmt::format("a: [{0}]\nb: [{0}]\n", repeated(100, "{},"));
  EXPECT_EQ(cells_of(repeated(1000, "v{}: [1]\n")).at(0).environment().size(), 1000);
  expect_rejected(repeated(1001, "v{}: [1]\n"), "m line 1001: the matrix has more than 1000 variables");
  expect_rejected("include:\n" + repeated(1001, "- v{}: 1\n"), "more than 1000 variables");
  expect_rejected("? " + std::string(1025, 'n') + "\n: [1]", "is longer than 1024 bytes");
  expect_rejected(all_cells + repeated(500, "v{}: [1]\n"), "more than 256 MiB");
  expect_rejected(repeated(500, "v{}: [1]\n") + all_cells, "more than 256 MiB");
  expect_rejected(all_cells + "include:\n" + repeated(500, "- x: {}\n"), "more than 256 MiB");
  expect_rejected(all_cells + "include: [{a: new}]", "more than 10000 cells");
  expect_rejected(all_cells + "c: [1]\nexclude:\n" + repeated(1000, "- c: 1 # {}\n"), "match more than");
}

// The limit on matches counts the work, so a pass over all cells for each rule would be refused.
TEST(Cells, ARuleCostsWhatItMatches) {
  const std::vector<Cell> cells = cells_of("a: [" + repeated(10'000, "{},") + "]\ninclude:\n" +
                                           repeated(10'000, "- {{a: {0}, b: x{0}}}\n"));
  EXPECT_EQ(cells.at(9'999).title(), "a=9999 b=x9999");
}

TEST(Combinations, ARuleMatchesWhatAPassOverAllWould) {
  std::mt19937 random(2);
  const auto some_variables = [&](const std::string& axis) {
    Variables variables;
    for (const char* key : {"x", "y"}) {
      if (random() % 3 != 0) variables.push_back({axis + key, std::to_string(random() % 2)});
    }
    return variables;
  };
  for (int round = 0; round < 500; ++round) {
    Combinations combinations;
    Variables rule;
    for (const char* axis : {"a", "b", "c"}) {
      std::vector<Variables> values(1 + random() % 4);
      for (Variables& value : values) value = some_variables(axis);
      combinations.add_axis(values);
      if (random() % 2 == 0) std::ranges::copy(some_variables(axis), std::back_inserter(rule));
    }
    std::vector<size_t> expected;
    for (size_t number = 0; number < combinations.count(); ++number) {
      const auto fits = [&](const Variable& variable) {
        return !combinations.has_variable(variable.name) ||
               std::ranges::count(combinations.at(number), variable) == 1;
      };
      if (std::ranges::all_of(rule, fits)) expected.push_back(number);
    }
    size_t work = 0;
    EXPECT_EQ(combinations.matching(rule, work), expected);
  }
}

TEST(Reports, OnlyAPassOrAnAskedForSkipIsOk) {
  const auto line_for = [](Verdict verdict) { return tap_result(1, {{1, {{"a", "1"}}}, verdict, "why"}); };
  EXPECT_EQ(line_for(Verdict::kSkipped), "ok 1 - a=1 # SKIP why\n");
  EXPECT_EQ(line_for(Verdict::kUnfinished), "not ok 1 - a=1\n# why\n");
}

TEST(Shard, EveryCellIsInExactlyOne) {
  for (size_t count = 1; count <= 9; ++count) {
    for (const Cell& cell : cells_of("a: [1, 2, 3, 4, 5, 6, 7]")) {
      int shards = 0;
      for (size_t i = 1; i <= count; ++i) shards += Shard::parse(fmt::format("{}/{}", i, count)).has(cell);
      EXPECT_EQ(shards, 1);
    }
  }
  for (const char* text : {"0/2", "3/2", "1", "1/0", "1/2/2", "a/b", ""}) {
    test::expect_error(ErrorCode::kUsage, "is not I/N", [&] { Shard::parse(text); });
  }
}

TEST(Reports, ALogsEndIsPlainText) {
  const test::Scratch scratch;
  write_file_atomically(scratch / "log", "gone\nalso gone\n\x1b[1;31mred\x1b[0m\tx\r\n1%\r2%\n\a\xff");
  EXPECT_THAT(log_tail(scratch / "log", 30),
              ElementsAre("[the first 15 bytes are only in the log]", "red\tx", "1%", "2%", "\\x07\\xff"));
}

TEST(Reports, NoOutputOrValueBreaksThem) {
  const std::vector<std::string> pieces{"]]>",  "<", "&",  "\"",     std::string(1, '\0'), "\x1b[", "\ufffe",
                                        "\xef", "é", "\r", "\nok 2", "\xed\xa0\x80",       "\n",    "\uffff"};
  std::mt19937 random(1);
  const auto noise = [&] {
    std::string text;
    for (int i = 0; i < 20; ++i) {
      text +=
          random() % 4 == 0 ? std::string(1, static_cast<char>(random())) : pieces[random() % pieces.size()];
    }
    return text;
  };
  const test::Scratch scratch;
  std::vector<CellResult> results;
  for (size_t number = 1; number <= 200; ++number) {
    const Path log = scratch / std::to_string(number);
    write_file_atomically(log, noise(), Durability::kCrash);
    const auto verdict = static_cast<Verdict>(number % 5);
    results.push_back({{number, {{noise(), noise()}}}, verdict, noise(), {noise()}, 1, 0, log});
    const std::string tap = tap_result(number, results.back());
    for (const std::string_view line : split(std::string_view(tap).substr(tap.find('\n') + 1), '\n')) {
      EXPECT_TRUE(line.empty() || line.starts_with("# ")) << line;
    }
  }
  JunitReport(scratch / "report.xml", noise(), {}).write(results);
  EXPECT_EQ(repo::XmlElement::parse(read_file(scratch / "report.xml")).children.at(0).children.size(), 200);
}

TEST(JunitReport, ReplacesAnEarlierReportBehindALinkButNotADescriptorsFile) {
  const test::Scratch scratch;
  write_file_atomically(scratch / "last.xml", "passed");
  std::filesystem::create_symlink("last.xml", scratch / "report.xml");
  const UniqueFd output = open_file(scratch / "last.xml", O_RDONLY);
  std::filesystem::create_symlink(fmt::format("/dev/fd/{}", output.get()), scratch / "stdout");
  const std::vector<Cell> cells{{1, {{"a", "b"}}}};

  const JunitReport stream(scratch / "stdout", "suite", cells);
  EXPECT_EQ(read_file(scratch / "last.xml"), "passed");
  const JunitReport linked(scratch / "report.xml", "suite", cells);
  EXPECT_TRUE(std::filesystem::is_symlink(scratch / "report.xml"));
  EXPECT_NE(read_file(scratch / "last.xml").find("the run did not finish"), std::string::npos);
}

}  // namespace
}  // namespace aenv::matrix
