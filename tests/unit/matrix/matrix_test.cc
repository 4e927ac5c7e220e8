#include <random>

#include "base/text.h"
#include "matrix/workflow.h"
#include "unit/support.h"

namespace aenv::matrix {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Cell> cells_of(const std::string& text, const std::optional<std::string>& job = {}) {
  return read_matrix(yaml::parse(text, "m"), job, no_progress()).cells;
}

std::vector<std::string> warnings_of(const std::string& text) {
  struct Warnings : Progress {
    void warn(std::string_view message) override { all.emplace_back(message); }
    std::vector<std::string> all;
  } warnings;
  read_matrix(yaml::parse(text, "m"), {}, warnings);
  return warnings.all;
}

std::vector<std::string> titles_of(const std::string& text, const std::optional<std::string>& job = {}) {
  std::vector<std::string> titles;
  for (const Cell& cell : cells_of(text, job)) titles.push_back(cell.title());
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
  expect_rejected("os: [1]\nOS: [2]\n", "m line 2: 'OS' is set twice");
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

TEST(Cells, KeysAndValuesMatchInAnyLetterCaseAndKeepTheirFirstSpelling) {
  EXPECT_THAT(titles_of("os: [Linux, bsd, Éé]\ndebug: [true]\nexclude: [{OS: linux, debug: True}, {os: éÉ}]\n"
                        "include: [{Os: BSD, cc: a}, {CC: b}, {x: 1, OS: mac}]"),
              ElementsAre("os=bsd debug=true cc=b", "os=mac x=1"));
}

TEST(Cells, AListIsJsonAndAVariableForEachItem) {
  const Cell cell = cells_of("on: [[own, {v: 3.10}]]\nnone: [[]]\nbare: [{}]").at(0);
  EXPECT_EQ(cell.title(), R"(on=["own",{"v":"3.10"}] none=[] bare={})");
  EXPECT_THAT(cell.environment(),
              ElementsAre(HasSubstr("on=["), "on_0=own", "on_1_v=3.10", "none=[]", "bare={}"));
}

TEST(Cells, ARuleMatchesTheStartOfAListAndALaterIncludeReplacesAWholeMap) {
  EXPECT_THAT(titles_of("r: [[a, b], [b, a], a]\nexclude: [{r: [a]}]"), ElementsAre(R"(r=["b","a"])", "r=a"));
  EXPECT_THAT(titles_of("a: [1]\ninclude: [{m: {x: 1}}, {m: {y: 2}}]"), ElementsAre("a=1 m_y=2"));
  EXPECT_THAT(titles_of("m: [{x: 1}, {x: 2}]\ninclude: [{m: {x: 1, y: 2}}]"),
              ElementsAre("m_x=1", "m_x=2", "m_x=1 m_y=2"));
  EXPECT_THAT(titles_of("m: [{x: 1}, {x: 2, lto: true}]\nexclude: [{m: {lto: false}}]"),
              ElementsAre("m_x=2 m_lto=true"));
}

TEST(Cells, ANumberThatOnlyGitHubWouldMatchGetsAWarning) {
  EXPECT_THAT(warnings_of("v: [3, 4]\nexclude:\n- v: 3.0"),
              ElementsAre(HasSubstr("m line 3: 3.0 does not match 3")));
  EXPECT_THAT(warnings_of("v: [3.1, 3.10]\nexclude:\n- v: 3.10"), ElementsAre());
}

TEST(Cells, EveryKindOfLineEndGivesTheSame) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    EXPECT_THAT(titles_of(fmt::format("# c{0}a:{0}- 1{0}- 2{0}b: [x] # d{0}exclude:{0}- a: 1{0}", end)),
                ElementsAre("a=2 b=x"));
  }
}

TEST(Cells, AVariableIsSubstitutedOnceAndMustExist) {
  const Cell cell = cells_of("node-version: ['${x}']\ncc: [{name: gcc}]").at(0);
  EXPECT_EQ(cell.substitute("$a-${node-version}-${NODE_VERSION}:${cc_name}"), "$a-${x}-${x}:gcc");
  test::expect_error(ErrorCode::kUsage, "no variable 'cc'", [&] { std::ignore = cell.substitute("${cc}"); });
  test::expect_error(ErrorCode::kUsage, "as ${NAME}",
                     [&] { std::ignore = cell.substitute("${{ matrix.cc }}"); });
}

constexpr const char* kWorkflow = R"(on: push
jobs:
  lint:
    steps: [{run: "${{ github.sha }}"}]
  test:
    name: Unit tests
    strategy:
      fail-fast: ${{ github.ref != 'main' }}
      matrix: {v: [1, 2]}
)";

TEST(Workflow, GivesItsOnlyMatrixOrThatOfTheNamedJob) {
  EXPECT_THAT(titles_of(kWorkflow), ElementsAre("v=1", "v=2"));
  EXPECT_THAT(titles_of(kWorkflow, "lint"), ElementsAre("default"));
  const std::string two =
      std::string(kWorkflow) + "  e2e:\n    strategy:\n      matrix: ${{ fromJSON(needs.a.outputs.m) }}\n";
  EXPECT_THAT(titles_of(two, "unit tests"), ElementsAre("v=1", "v=2"));
  expect_rejected(two, "say with --job which job of the workflow to use: test, e2e");
  test::expect_error(ErrorCode::kDamaged, "m line 12: ", [&] { cells_of(two, "E2E"); });
  test::expect_error(ErrorCode::kDamaged, "no job 'x'; choose from lint, test",
                     [&] { cells_of(kWorkflow, "x"); });
  test::expect_error(ErrorCode::kDamaged, "--job is for a workflow", [&] { cells_of("jobs: [1]", "x"); });
}

TEST(Workflow, AKeyThatResemblesIncludeIsAVariableWithAWarning) {
  const std::string text = "jobs: {a: {strategy: {matrix: {Include: [{x: 1}]}}}}";
  EXPECT_THAT(titles_of(text), ElementsAre("Include_x=1"));
  EXPECT_THAT(warnings_of(text), ElementsAre(HasSubstr("did you mean 'include'?")));
}

std::string with_expression(const std::string& expression) {
  return "a:\n- |-\n  ${{ " + expression + " }}\n";
}

TEST(Expressions, ThoseThatNeedNoContextAreWorkedOut) {
  for (const auto& [expression, value] : std::vector<std::pair<std::string, std::string>>{
           {"'it''s }} ${{'", "it's }} ${{"},
           {"\u00a0 3.10", "3.10"},
           {"null", ""},
           {"'a' == 'A' && '1' == 1.0 && '' == 0 && null == false && 0x10 == 16", "true"},
           {"'true' == true || '1.0' == '1' || NaN == NaN || 'x' >= 0", "false"},
           {"!0 == true && 1 < 2 == 'a' <= 'B' && !!'0' && -1 > -2e0", "true"},
           {"false && github.ref || 'else'", "else"},
           {"('x' || hashFiles(vars.a)) && 0", "0"},
           {"format('{{{1}}}{0}', true, 'b')", "{b}true"},
           {"join(fromJSON('[{\"v\": 3.10}, {}, {\"V\": 2}]').*.v, '+')", "3.10+2"},
           {"fromJson('{\"a-b\": [5, 6]}').A-B['1']", "6"},
           {"fromJSON('[1]')[1].x", ""},
           {"contains(fromJSON('[1, \"X\"]'), 'x') && startsWith('Abc', 'aB') && !endsWith('abc', 'b')",
            "true"},
           {"toJSON(fromJSON('{\"b\":[1],\"a\":{}}'))", "{\n  \"b\": [\n    1\n  ],\n  \"a\": {}\n}"},
           {"case(false, env.a, 1 == 1, 'two', env.b)", "two"}}) {
    EXPECT_EQ(cells_of(with_expression(expression)).at(0).variables.at(0).value, value) << expression;
  }
}

TEST(Expressions, CanStandForAnyPartOfAMatrix) {
  EXPECT_THAT(
      titles_of(
          "a:\n- x${{ 1 }}-${{ 'y' }}\n- ${{ fromJSON('[1, 2]') }}\n${{ 'b' }}: ${{ fromJSON('[true]') }}\n"
          "${{ insert }}: {exclude: [{a: 1}]}"),
      ElementsAre("a=x1-y b=true", "a=2 b=true"));
  EXPECT_THAT(
      titles_of(R"(jobs: {j: {strategy: "${{ fromJSON('{\"matrix\": {\"z\": [1], \"a\": [2]}}') }}"}})"),
      ElementsAre("z=1 a=2"));
}

TEST(Expressions, AnyOtherIsRefusedWithItsLine) {
  std::string doubling = "'xxxxxxxx'";
  for (int i = 0; i < 30; ++i) doubling.insert(0, "format('{0}{0}', ").append(")");
  for (const auto& [expression, words] : std::vector<std::pair<std::string, std::string>>{
           {"github.event_name == 'schedule'", "only GitHub knows 'github'"},
           {"github.ref && false", "m line 2: "},
           {"hashFiles('x')", "no function hashFiles()"},
           {"ubuntu", "unknown name 'ubuntu'"},
           {"1 2", "needs '}}' before '2"},
           {"", "needs a value"},
           {"'open", "never closed"},
           {"1.2.3", "not a number"},
           {"fromJSON('[')", "not valid JSON"},
           {"fromJSON('\"\\u0000\"')", "NUL"},
           {"fromJSON('" + std::string(100, '[') + "')", "nested more than 64"},
           {"format('{1}', 0)", "no argument for '{1}'"},
           {"join()", "does not take 0 arguments"},
           {std::string(100, '('), "nested more than 50"},
           {doubling, "more than 64 MiB"}}) {
    expect_rejected(with_expression(expression), words);
  }
}

// A value is a letter, or a map of letters. The model keeps each as its leaves, such as {"a_x": "p"}.
using Leaves = std::map<std::string, std::string>;

struct RandomValue {
  std::string yaml;
  Leaves leaves;
};

RandomValue random_value(std::mt19937& random, const std::string& name) {
  const auto letter = [&] { return std::string(1, "pqP"[random() % 3]); };
  RandomValue value{letter()};
  if (random() % 2 == 0) return {value.yaml, {{name, value.yaml}}};
  std::vector<std::string> pairs;
  for (const std::string key : {"x", "y"}) {
    if (random() % 2 == 0 || (key == "y" && pairs.empty()))
      pairs.push_back(fmt::format("{}: {}", key, value.leaves[fmt::format("{}_{}", name, key)] = letter()));
  }
  return {"{" + join(pairs, ", ") + "}", value.leaves};
}

// The model tries every rule on every combination. Its axes are a, b and c, and only an include sets e.
TEST(Cells, AreThoseOfAPlainModel) {
  std::mt19937 random(2);
  const auto random_rule = [&](const std::string& names) {
    RandomValue rule;
    for (const char name : names) {
      if (random() % 2 == 0 && (name != names.back() || !rule.leaves.empty())) continue;
      RandomValue value = random_value(random, {name});
      rule.yaml += fmt::format("{}: {}, ", name, value.yaml);
      rule.leaves.merge(value.leaves);
    }
    return rule;
  };
  const auto fits = [](const Leaves& cell, const Leaves& rule) {
    return std::ranges::all_of(rule, [&](const auto& leaf) {
      return leaf.first[0] == 'e' ||
             (cell.contains(leaf.first) && to_lower(cell.at(leaf.first)) == to_lower(leaf.second));
    });
  };
  for (int round = 0; round < 500; ++round) {
    std::string text;
    std::vector<Leaves> expected(1);
    for (const std::string name : {"a", "b", "c"}) {
      std::vector<RandomValue> values(1 + random() % 3);
      text += name + ":\n";
      for (RandomValue& value : values) text += "- " + (value = random_value(random, name)).yaml + "\n";
      for (const Leaves& cell : std::exchange(expected, {})) {
        for (const RandomValue& value : values)
          expected.emplace_back(cell).insert(value.leaves.begin(), value.leaves.end());
      }
    }
    const RandomValue excluded = random_rule("abc");
    text += "exclude: [{" + excluded.yaml + "}]\ninclude:\n";
    std::erase_if(expected, [&](const Leaves& cell) { return fits(cell, excluded.leaves); });
    const size_t combinations = expected.size();
    for (int i = 0; i < 3; ++i) {
      const RandomValue rule = random_rule("abe");
      text += "- {" + rule.yaml + "}\n";
      bool has_matched = false;
      for (Leaves& cell : std::span(expected).first(combinations)) {
        if (!fits(cell, rule.leaves)) continue;
        has_matched = true;
        if (rule.leaves.lower_bound("e") != rule.leaves.end()) cell.erase(cell.lower_bound("e"), cell.end());
        cell.insert(rule.leaves.lower_bound("e"), rule.leaves.end());
      }
      if (!has_matched) expected.push_back(rule.leaves);
    }
    std::vector<Leaves> actual;
    for (const Cell& cell : cells_of(text)) {
      actual.emplace_back();
      for (const Variable& variable : cell.variables) actual.back()[variable.name] = variable.value;
    }
    ASSERT_EQ(actual, expected) << text;
  }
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

}  // namespace
}  // namespace aenv::matrix
