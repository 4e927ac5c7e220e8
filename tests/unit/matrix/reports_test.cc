#include <expat.h>

#include <random>

#include "base/json.h"
#include "base/text.h"
#include "matrix/diagnosis.h"
#include "matrix/json_report.h"
#include "matrix/junit.h"
#include "matrix/log_text.h"
#include "matrix/remains.h"
#include "matrix/tap.h"
#include "unit/support.h"

namespace aenv::matrix {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<TestSuite> imported(std::string_view xml, const SecretMask& mask = {}) {
  uint64_t budget_bytes = 64 * kMiB;
  return import_junit(xml, mask, budget_bytes);
}

// What Jenkins's schema says of an element that we may write. Each list has a space around every word.
struct ElementRule {
  std::string parents;
  std::string required;
  std::string optional;
};

void check_element(const std::string& parent, const std::string& name, const char** attributes) {
  const ElementRule outcome{" testcase ", "", " type message "};
  const ElementRule rerun{" testcase ", " type ", " message "};
  const ElementRule output{" testcase testsuite "};
  const std::map<std::string, ElementRule> rules{
      {"testsuites", {" document ", "", " name time tests failures errors "}},
      {"testsuite", {" testsuites ", " name tests failures errors ", " time skipped timestamp "}},
      {"properties", {" testsuite "}},
      {"property", {" properties ", " name value "}},
      {"testcase", {" testsuite ", " name ", " time classname "}},
      {"failure", outcome},
      {"error", outcome},
      {"skipped", outcome},
      {"rerunFailure", rerun},
      {"rerunError", rerun},
      {"flakyFailure", rerun},
      {"flakyError", rerun},
      {"system-out", output},
      {"system-err", output}};
  ASSERT_TRUE(rules.contains(name)) << name;
  const ElementRule& rule = rules.at(name);
  EXPECT_THAT(rule.parents, HasSubstr(" " + parent + " ")) << name;
  std::string present = " ";
  for (; *attributes != nullptr; attributes += 2) {
    const std::string key = attributes[0];
    present += key + " ";
    EXPECT_THAT(rule.required + rule.optional, HasSubstr(" " + key + " ")) << name;
    if (key == "time") {
      EXPECT_THAT(attributes[1], ::testing::MatchesRegex("[0-9]+\\.[0-9]{3}"));
    }
  }
  for (const std::string_view key : split(rule.required, ' '))
    EXPECT_THAT(present, HasSubstr(" " + std::string(key)));
}

void expect_schema_holds(const std::string& xml) {
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  using Names = std::vector<std::string>;
  Names open{"document"};
  XML_SetUserData(parser.get(), &open);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const char* name, const char** attributes) {
        check_element(static_cast<Names*>(data)->back(), name, attributes);
        static_cast<Names*>(data)->emplace_back(name);
      },
      [](void* data, const char* /*name*/) { static_cast<Names*>(data)->pop_back(); });
  EXPECT_EQ(XML_Parse(parser.get(), xml.data(), static_cast<int>(xml.size()), XML_TRUE), XML_STATUS_OK);
}

TEST(Reports, OnlyAPassOrAnAskedForSkipIsOk) {
  const auto line_for = [](Verdict verdict) { return tap_result(1, {{1, {{"a", "1"}}}, verdict, "why"}); };
  EXPECT_EQ(line_for(Verdict::kSkipped), "ok 1 - a=1 # SKIP why\n");
  EXPECT_EQ(line_for(Verdict::kUnfinished), "not ok 1 - a=1\n# why\n");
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
  EXPECT_EQ(imported(read_file(scratch / "report.xml")).at(0).cases.size(), 200);
  expect_schema_holds(read_file(scratch / "report.xml"));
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

// In the manner of pytest, Surefire, go-junit-report, jest-junit and GoogleTest.
const std::vector<std::string> kRunnersReports{
    R"(<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" hostname="h">
<testcase classname="t.a" name="ok[é]" file="a.py" line="3" time="0.001"><properties><property name="k" value="v"/>
</properties></testcase><testcase classname="t.a" name="bad"><failure message="assert 1&#10;x">a &lt; b</failure>
</testcase><testcase name="later"><skipped type="pytest.skip" message="why"/></testcase></testsuite></testsuites>)",
    R"(<testsuite xmlns:xsi="x" xsi:schemaLocation="y" name="a.BTest"><properties><property name="os" value="l"/></properties>
<testcase name="flaky" classname="a.BTest" time="1,234.5"><flakyFailure message="m"><stackTrace>at a</stackTrace>
<system-out>o</system-out></flakyFailure></testcase><testcase name="npe" time="0,5"><error type="NPE"><![CDATA[<at>]]>
</error></testcase></testsuite>)",
    R"(<testsuites><testsuite name="empty"/><testsuite name="pkg" id="0"><testcase name="TestX" time="NaN"/>
<system-out>build log</system-out><testsuite name="inner"><error message="setup"/></testsuite></testsuite></testsuites>)",
    "\n<testsuites><testsuite name='jest'><testcase name=' "
    "adds'><failure>\x1b[31mred\x1b[0m\a</failure></testcase>"
    "<testcase name='off' status='notrun'/></testsuite></testsuites>"};

std::vector<std::string> summary_of(const std::vector<TestSuite>& suites) {
  std::vector<std::string> lines;
  for (const TestSuite& suite : suites) {
    for (const TestCase& test : suite.cases) {
      lines.push_back(fmt::format("{}/{} {:g}", suite.name, test.name, test.seconds));
      for (const TestDetail& detail : test.details)
        lines.back() += fmt::format(" {}:{}", detail.element, trim(detail.text));
    }
  }
  return lines;
}

TEST(JunitImport, ReadsWhatEachRunnerWrites) {
  EXPECT_THAT(summary_of(imported(kRunnersReports[0])),
              ElementsAre("pytest/ok[é] 0.001", "pytest/bad 0 failure:a < b", "pytest/later 0 skipped:"));
  EXPECT_THAT(summary_of(imported(kRunnersReports[1])),
              ElementsAre("a.BTest/flaky 1234.5 flakyFailure:at a\no", "a.BTest/npe 0.5 error:<at>"));
  EXPECT_THAT(summary_of(imported(kRunnersReports[2])), ElementsAre("pkg/TestX 0", "inner/(suite) 0 error:"));
  EXPECT_THAT(summary_of(imported(kRunnersReports[3])),
              ElementsAre("jest/ adds 0 failure:red?", "jest/off 0 skipped:"));
}

TEST(JunitImport, ReadsTheSameInEachEncoding) {
  const std::u16string wide =
      u"\ufeff<?xml version='1.0' encoding='utf-8'?>\r\n<testsuite><testcase name='é'/></testsuite>";
  for (const std::string& saved :
       {std::string(reinterpret_cast<const char*>(wide.data()), wide.size() * 2),
        std::string(
            "<?xml version='1.0' encoding='ISO-8859-1'?><testsuite><testcase name='\xe9'/></testsuite>")}) {
    EXPECT_THAT(summary_of(imported(saved)), ElementsAre("/é 0"));
  }
}

TEST(JunitImport, RefusesWhatIsNoReportOrCouldGrow) {
  std::string deep;
  for (int i = 0; i < 100; ++i) deep += "<testsuite>";
  for (const auto& [xml, words] : std::vector<std::pair<std::string, std::string>>{
           {"", "not valid XML at line 1"},
           {"<testsuite>\n<testcase name='cut", "not valid XML at line 2"},
           {"<html/>", "begins with <html>"},
           {"<!DOCTYPE a [<!ENTITY e 'x'>]><testsuite name='&e;'/>", "defines a document type"},
           {deep, "nests more than 64"}}) {
    test::expect_error(ErrorCode::kDamaged, words, [&, &xml = xml] { imported(xml); });
  }
  uint64_t budget_bytes = 100;
  test::expect_error(ErrorCode::kDamaged, "too much memory",
                     [&] { import_junit(kRunnersReports[0], {}, budget_bytes); });
}

TEST(JunitImport, MasksSecretsAfterDecodingAndBeforeShortening) {
  const SecretMask mask(Secrets{{"id", {"hunter<2>secret"}}});
  std::string text;
  for (int i = 0; i < 50'000; ++i) text += "&#104;unter&lt;2>secret ";
  const TestCase test = imported("<testsuite><testcase name='&#104;unter&lt;2>secret'><failure>" + text +
                                     "</failure></testcase></testsuite>",
                                 mask)
                            .at(0)
                            .cases.at(0);
  EXPECT_EQ(test.name, "***");
  EXPECT_THAT(test.details.at(0).text, ::testing::MatchesRegex("[* ]+\\[[0-9]+ bytes left out\\][* ]+"));
}

std::vector<CellResult> repeated_results() {
  std::vector<CellResult> results;
  for (const Verdict verdict : {Verdict::kFailed, Verdict::kPassed, Verdict::kPassed, Verdict::kSkipped})
    results.push_back({{1, {{"v", "1"}}, results.size() + 1}, verdict, "why"});
  results[0].causes = {{Cause::Kind::kOutOfMemory, "no memory"}};
  note_snapshot(results[0].remains, "failed-1", {.secrets = {"token"}}, false,
                {{"--state-dir", "/it's here"}});
  for (const std::string& xml : kRunnersReports)
    std::ranges::copy(imported(xml), std::back_inserter(results[0].suites));
  return results;
}

TEST(Reports, EachHasTheCausesTheShellTheTestCasesAndTheFailureRate) {
  const test::Scratch scratch;
  std::vector<CellResult> results = repeated_results();
  results[0].log = scratch / "absent.log";
  const std::string shell = R"(aenv run -it --entrypoint sh --net none --state-dir '/it'\''s here' failed-1)";
  const std::string push = R"(aenv-push --state-dir '/it'\''s here' --with-secrets failed-1 DEST)";
  JunitReport(scratch / "report.xml", "suite", {}).write(results);
  const std::string xml = read_file(scratch / "report.xml");
  expect_schema_holds(xml);
  EXPECT_THAT(xml, HasSubstr(R"(<testsuites name="suite" tests="13" failures="3" errors="2")"));
  EXPECT_THAT(xml, HasSubstr(R"xml(<testcase name="bad" classname="t.a [v=1 (run 1)]")xml"));
  for (const std::string& report : {xml, tap_result(1, results[0]) + tap_failure_rates(results)}) {
    for (const std::string& words :
         {shell, push, std::string("no memory"), std::string("failed 1 of 3 runs (33.3%)")})
      EXPECT_THAT(report, HasSubstr(words));
  }
  const Json json = results_to_json(results, {});
  EXPECT_EQ(json["cells"][0]["shell"], shell);
  EXPECT_EQ(json["cells"][0]["causes"][0]["kind"], "out-of-memory");
  EXPECT_EQ(json["cells"][0]["tests"]["failures"].size(), 4);
  EXPECT_EQ(json["failure_rates"][0]["rate"], 1.0 / 3);
}

TEST(Reports, StreamedLinesAreTheSameWhereverTheChunksEnd) {
  const std::string output = "a\r\n\n\x1b[1mé\x1b[0m\r2%\r\nlast";
  for (size_t size = 1; size <= output.size(); ++size) {
    LineSplitter splitter;
    std::vector<std::string> lines;
    for (size_t at = 0; at < output.size(); at += size)
      std::ranges::copy(splitter.add(output.substr(at, size)), std::back_inserter(lines));
    std::ranges::copy(splitter.finish(), std::back_inserter(lines));
    EXPECT_THAT(lines, ElementsAre("a", "", "é", "2%", "last"));
  }
}

TEST(Diagnosis, FindsKilledProcessesAndRefusalsInAConsole) {
  const std::string console =
      "[ 3.1] Out of memory: Killed process 71 (a (b)) total-vm:1kB\r\naenv: refused a (dns): no\n"
      "[ 4.0] Memory cgroup out of memory: Killed process 9 (java) total-vm:2kB\r\nKilled process 1 (x) "
      "total-vm\n"
      "login: aenv: refused b:22 (tcp): no\naenv: refused a (dns): no\n";
  EXPECT_THAT(oom_victims(console), ElementsAre("a (b) (PID 71)", "java (PID 9)"));
  EXPECT_THAT(refusals_in(console), ElementsAre("a (dns): no", "b:22 (tcp): no"));
}

}  // namespace
}  // namespace aenv::matrix
