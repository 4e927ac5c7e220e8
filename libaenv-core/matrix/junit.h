#pragma once

#include <span>

#include "matrix/result.h"

namespace aenv::matrix {

// A JUnit XML file that is valid by Jenkins's junit-10.xsd. Its first suite has one test case for each cell,
// and the suites that the cells' commands reported follow.
class JunitReport {
 public:
  // The constructor at once replaces the file with a report in which no cell has finished. A run that is
  // killed therefore leaves that report, and not a stale one from an earlier run.
  JunitReport(Path path, std::string suite, std::span<const Cell> cells);

  void write(std::span<const CellResult> results) const;

 private:
  Path path_;
  std::string suite_;
  std::string began_;
  Clock::time_point began_at_ = Clock::now();
  bool is_stream_ = false;  // the path is a pipe or device, which is written once and not replaced
};

}  // namespace aenv::matrix
