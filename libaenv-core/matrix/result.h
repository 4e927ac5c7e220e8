#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "matrix/cells.h"

namespace aenv::matrix {

enum class Verdict {
  kPassed,
  kFailed,      // its command failed or timed out, or its guest died
  kError,       // aenv itself failed to run the cell
  kSkipped,     // never begun, or cut short, because another failed under --fail-fast
  kUnfinished,  // never begun, or cut short, by a signal or by an error of ours in another cell
};

// Whether the reports count a cell against the run. Only a skip that the user asked for is no failure.
constexpr bool is_failure(Verdict verdict) {
  return verdict != Verdict::kPassed && verdict != Verdict::kSkipped;
}

struct CellResult {
  Cell cell;
  Verdict verdict = Verdict::kSkipped;
  std::string reason;  // why the cell did not pass
  std::vector<std::string> notes;
  uint32_t attempts = 0;
  double seconds = 0;
  Path log;  // of the last attempt; empty if there was none
};

struct Tally {
  size_t passed = 0;
  size_t failed = 0;
  size_t errors = 0;
  size_t skipped = 0;

  void add(Verdict verdict);
  [[nodiscard]] size_t total() const { return passed + failed + errors + skipped; }
  // "7 passed, 1 failed", with skips if there are any. Errors count as failures.
  [[nodiscard]] std::string text() const;
};

// The lines in the last `limit_bytes` of a log, without colours, and with other control characters and bytes
// that are not UTF-8 as escapes. Tabs stay. A first line says if there is more.
std::vector<std::string> log_tail(const Path& log, uint64_t limit_bytes);

}  // namespace aenv::matrix
