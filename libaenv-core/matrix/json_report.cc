#include "matrix/json_report.h"

#include <array>

#include "base/json.h"

namespace aenv::matrix {
namespace {

constexpr auto kVerdictWords =
    std::to_array<const char*>({"passed", "failed", "error", "skipped", "unfinished"});

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json tally_to_json(const Tally& tally) {
  return {{"passed", tally.passed},
          {"failed", tally.failed},
          {"errors", tally.errors},
          {"skipped", tally.skipped}};
}

Json test_cases_to_json(const std::vector<TestSuite>& suites) {
  Tally tally;
  Json failures = Json::array();
  for (const TestSuite& suite : suites) {
    for (const TestCase& test : suite.cases) {
      tally.add(verdict_of(test));
      if (is_failure(verdict_of(test)))
        failures.push_back({{"classname", test.classname}, {"name", test.name}});
    }
  }
  Json json = tally_to_json(tally);
  json["failures"] = std::move(failures);
  return json;
}

Json result_to_json(const CellResult& result) {
  Json json = cell_to_json(result.cell);
  json["result"] = kVerdictWords.at(static_cast<size_t>(result.verdict));
  json["reason"] = text_or_null(result.reason);
  json["causes"] = Json::array();
  for (const Cause& cause : result.causes)
    json["causes"].push_back({{"kind", to_string(cause.kind)}, {"text", cause.text}});
  json["notes"] = result.notes;
  json["attempts"] = result.attempts;
  json["seconds"] = result.seconds;
  json["log"] = text_or_null(result.log);
  json["other_logs"] = Json::array();
  for (const SavedLog& log : result.other_logs) json["other_logs"].push_back(log.path.native());
  json["tests"] = result.suites.empty() ? Json() : test_cases_to_json(result.suites);
  const Remains& remains = result.remains;
  json["vm"] = text_or_null(remains.vm);
  json["snapshot"] = text_or_null(remains.snapshot);
  json["shell"] = text_or_null(remains.vm_shell.empty() ? remains.snapshot_shell : remains.vm_shell);
  json["push"] = text_or_null(remains.push);
  json["shell_after_push"] = text_or_null(remains.pushed_shell);
  return json;
}

}  // namespace

Json cell_to_json(const Cell& cell) {
  Json variables = Json::object();
  for (const Variable& variable : cell.variables) variables[variable.name] = variable.value;
  return {{"cell", cell.number}, {"run", cell.run == 0 ? Json() : Json(cell.run)}, {"variables", variables}};
}

Json results_to_json(std::span<const CellResult> results, const std::optional<std::string>& trouble) {
  Tally tally;
  Json cells = Json::array();
  for (const CellResult& result : results) {
    tally.add(result.verdict);
    cells.push_back(result_to_json(result));
  }
  Json rates = Json::array();
  for (const FailureRate& rate : failure_rates(results)) {
    const Json share =
        rate.runs == 0 ? Json() : Json(static_cast<double>(rate.failures) / static_cast<double>(rate.runs));
    rates.push_back(
        {{"cell", rate.cell->number}, {"runs", rate.runs}, {"failures", rate.failures}, {"rate", share}});
  }
  Json json = tally_to_json(tally);
  json["bail_out"] = text_or_null(trouble.value_or(""));
  json["cells"] = std::move(cells);
  json["failure_rates"] = std::move(rates);
  return json;
}

}  // namespace aenv::matrix
