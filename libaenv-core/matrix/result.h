#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "matrix/cells.h"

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

struct CellResult {
  Cell cell;
  Verdict verdict = Verdict::kSkipped;
  std::string reason;  // why the cell did not pass
  std::vector<std::string> notes;
  uint32_t attempts = 0;
  double seconds = 0;
  Path log;  // the log of the last attempt; empty if no attempt got as far as opening one
};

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

// Returns the lines in the last `limit_bytes` of a log. Colour sequences are dropped, tabs are kept, and
// other control characters and invalid UTF-8 are escaped. If the log is longer, an extra first line says how
// many bytes were left out.
std::vector<std::string> log_tail(const Path& log, uint64_t limit_bytes);

}  // namespace aenv::matrix
