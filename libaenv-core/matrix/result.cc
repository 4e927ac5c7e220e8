#include "matrix/result.h"

#include <array>

#include "base/text.h"

namespace aenv::matrix {

Verdict verdict_of(const TestCase& test) {
  return test.has("error")     ? Verdict::kError
         : test.has("failure") ? Verdict::kFailed
         : test.has("skipped") ? Verdict::kSkipped
                               : Verdict::kPassed;
}

std::string_view to_string(Cause::Kind kind) {
  static constexpr auto kWords = std::to_array<std::string_view>(
      {"out-of-memory", "refused-connection", "deadline", "vm-died", "service-ended"});
  return kWords.at(static_cast<size_t>(kind));
}

std::vector<std::string> Remains::lines() const {
  std::vector<std::string> text;
  if (!vm.empty()) text.push_back("kept as VM " + vm);
  if (!vm_shell.empty()) text.push_back("open a shell in it: " + vm_shell);
  if (snapshot.empty()) return text;
  text.push_back("saved as snapshot " + snapshot);
  text.push_back("open a shell in a clone of it: " + snapshot_shell);
  if (has_secrets)
    text.emplace_back("its memory may hold the cell's secrets, so a push needs --with-secrets");
  text.push_back("for another machine, push it to a repository DEST: " + push);
  text.push_back("and open a shell there: " + pushed_shell);
  return text;
}

std::string CellResult::explanation() const {
  std::string text = reason;
  for (const Cause& cause : causes) {
    if (cause.text != reason) text += "; " + cause.text;
  }
  return text;
}

std::string FailureRate::text() const {
  if (runs == 0) return "no run finished";
  return fmt::format("failed {} of {} runs ({:.3g}%)", failures, runs,
                     100.0 * static_cast<double>(failures) / static_cast<double>(runs));
}

std::vector<FailureRate> failure_rates(std::span<const CellResult> results) {
  std::vector<FailureRate> rates;
  for (const CellResult& result : results) {
    if (result.cell.run == 0) continue;
    if (rates.empty() || rates.back().cell->number != result.cell.number) rates.push_back({&result.cell});
    if (result.verdict == Verdict::kFailed) ++rates.back().failures;
    if (result.verdict == Verdict::kFailed || result.verdict == Verdict::kPassed) ++rates.back().runs;
  }
  return rates;
}

void Tally::add(Verdict verdict) {
  ++(verdict == Verdict::kPassed    ? passed
     : verdict == Verdict::kFailed  ? failed
     : verdict == Verdict::kSkipped ? skipped
                                    : errors);
}

std::string Tally::text() const {
  return fmt::format("{} passed, {} failed{}", passed, failed + errors,
                     skipped > 0 ? fmt::format(", {} skipped", skipped) : "");
}

}  // namespace aenv::matrix
