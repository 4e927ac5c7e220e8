#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "base/secret_mask.h"

// Turns what a guest printed into text that is safe on a terminal and in a report.
namespace aenv::matrix {

// Drops the escape sequences "ESC [ ... LETTER", and converts CRLF and CR to LF.
std::string without_terminal_controls(std::string_view text);

// Masks secrets, also one that has colour sequences within it, as from `grep --color`. Only then are the
// text's colours dropped.
std::string mask_output(std::string_view output, const SecretMask& mask);
// Does the same to a log file.
void mask_log(const Path& log, const SecretMask& mask);

// Splits output into lines. Colour sequences are dropped, tabs are kept, and other control characters and
// invalid UTF-8 are escaped.
std::vector<std::string> plain_lines(std::string_view output);

// Returns the plain lines in the last `limit_bytes` of a log. If the log is longer, an extra first line says
// how many bytes were left out.
std::vector<std::string> log_tail(const Path& log, uint64_t limit_bytes);

// Gives the plain lines of output that arrives in chunks.
class LineSplitter {
 public:
  // Returns the lines that are now complete. A very long line is returned in parts.
  std::vector<std::string> add(std::string_view bytes);
  std::vector<std::string> finish() { return plain_lines(std::exchange(pending_, {})); }

 private:
  static constexpr size_t kMaxPendingLineBytes = 64 * kKiB;

  std::string pending_;
};

}  // namespace aenv::matrix
