#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "matrix/cells.h"
#include "matrix/junit_import.h"

namespace aenv::matrix {

enum class Verdict {
  kPassed,
  kFailed,      // the cell's command failed or timed out, or its guest died
  kError,       // aenv itself failed to run the cell
  kSkipped,     // not started, or cancelled, because another cell failed under --fail-fast
  kUnfinished,  // not started, or cancelled, because of a signal or a kError in another cell
};

// Whether the reports show a cell as failed. kSkipped is not a failure, because the user asked for skipping
// with --fail-fast, but kUnfinished is one.
constexpr bool is_failure(Verdict verdict) {
  return verdict != Verdict::kPassed && verdict != Verdict::kSkipped;
}

Verdict verdict_of(const TestCase& test);

// Something that happened to a failed cell's VMs, and that may explain the failure.
struct Cause {
  enum class Kind { kOutOfMemory, kRefusedConnection, kDeadline, kVmDied, kServiceEnded };

  Kind kind;
  std::string text;
};
// Returns a word for programs, such as "out-of-memory".
std::string_view to_string(Cause::Kind kind);

struct SavedLog {
  std::string title;  // such as "console" or "log of the service db"
  Path path;
};

// What is left of a failed cell, and the shell commands that lead into it. Each is empty if it does not
// apply.
struct Remains {
  std::string vm;
  std::string vm_shell;
  std::string snapshot;
  std::string snapshot_shell;
  // These two have the word DEST where the user must put a repository.
  std::string push;
  std::string pushed_shell;
  bool has_secrets = false;

  // Says all of this in sentences, one for each line of a report.
  [[nodiscard]] std::vector<std::string> lines() const;
};

struct CellResult {
  Cell cell;
  Verdict verdict = Verdict::kSkipped;
  std::string reason;  // why the cell did not pass
  std::vector<std::string> notes;
  uint32_t attempts = 0;
  double seconds = 0;
  Path log;  // the log of the last attempt; empty if no attempt got as far as opening one
  std::vector<Cause> causes;
  std::vector<SavedLog> other_logs;
  Remains remains;
  std::vector<TestSuite> suites;  // from the reports that the cell's command wrote

  // Returns `reason` and the causes as one line.
  [[nodiscard]] std::string explanation() const;
};

// How often one cell failed when it was repeated. Runs that were skipped or unfinished do not count.
struct FailureRate {
  const Cell* cell;
  size_t runs = 0;
  size_t failures = 0;

  // Returns text such as "failed 1 of 8 runs (12.5%)".
  [[nodiscard]] std::string text() const;
};
// Returns one rate for each cell that was repeated. They point into `results`.
std::vector<FailureRate> failure_rates(std::span<const CellResult> results);

struct Tally {
  size_t passed = 0;
  size_t failed = 0;
  size_t errors = 0;
  size_t skipped = 0;

  void add(Verdict verdict);
  [[nodiscard]] size_t total() const { return passed + failed + errors + skipped; }
  // Returns text such as "7 passed, 1 failed", followed by the number skipped if there are any. Errors are
  // counted as failures.
  [[nodiscard]] std::string text() const;
};

}  // namespace aenv::matrix
