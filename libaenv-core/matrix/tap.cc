#include "matrix/tap.h"

#include "base/text.h"
#include "matrix/log_text.h"

namespace aenv::matrix {
namespace {

constexpr uint64_t kShownLogBytes = 4 * kKiB;
constexpr size_t kShownFailedCases = 20;

// Unescaped, "# TODO" in a title would turn a failure into a pass.
std::string escape_for_tap(std::string_view title) {
  std::string text;
  for (const char letter : title) {
    if (letter == '#' || letter == '\\') text += '\\';
    text += letter;
  }
  return text;
}

std::string comment(std::string_view line) { return "# " + printable(line) + "\n"; }

std::string comments_on_test_cases(const std::vector<TestSuite>& suites) {
  if (suites.empty()) return {};
  Tally tally;
  std::string failures;
  for (const TestSuite& suite : suites) {
    for (const TestCase& test : suite.cases) {
      tally.add(verdict_of(test));
      if (is_failure(verdict_of(test)) && tally.failed + tally.errors <= kShownFailedCases)
        failures += comment(
            fmt::format("failed: {}{}{}", test.classname, test.classname.empty() ? "" : " ", test.name));
    }
  }
  return comment("test cases: " + tally.text()) + failures;
}

}  // namespace

std::string tap_plan(size_t count) {
  return fmt::format("TAP version 13\n1..{}{}\n", count,
                     count == 0 ? " # SKIP no cell is in this shard" : "");
}

std::string tap_result(size_t position, const CellResult& result) {
  const bool failed = is_failure(result.verdict);
  std::string text =
      fmt::format("{} {} - {}{}\n", failed ? "not ok" : "ok", position, escape_for_tap(result.cell.title()),
                  result.verdict == Verdict::kSkipped ? " # SKIP " + printable(result.reason) : "");
  if (failed) text += comment(result.reason);
  for (const Cause& cause : result.causes) {
    if (cause.text != result.reason) text += comment(cause.text);
  }
  for (const std::string& note : result.notes) text += comment(note);
  text += comments_on_test_cases(result.suites);
  if (!failed || result.log.empty()) return text;
  text += comment("log: " + result.log.native());
  for (const std::string& line : log_tail(result.log, kShownLogBytes)) text += "# | " + line + "\n";
  for (const SavedLog& log : result.other_logs) text += comment(log.title + ": " + log.path.native());
  for (const std::string& line : result.remains.lines()) text += comment(line);
  return text;
}

std::string tap_failure_rates(std::span<const CellResult> results) {
  std::string text;
  for (const FailureRate& rate : failure_rates(results))
    text += comment(rate.cell->values_text() + ": " + rate.text());
  return text;
}

std::string tap_summary(const Tally& tally) { return comment(tally.text()); }

std::string tap_bail_out(std::string_view reason) { return "Bail out! " + printable(reason) + "\n"; }

}  // namespace aenv::matrix
