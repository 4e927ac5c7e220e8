#pragma once

#include <span>

#include "matrix/result.h"

namespace aenv::matrix {

// A JUnit XML file with one test case for each cell.
class JunitReport {
 public:
  // The constructor replaces the file at once with a report in which no cell has finished. So a run that is
  // killed still leaves a report, and not that of an earlier run.
  JunitReport(Path path, std::string suite, std::span<const Cell> cells);

  void write(std::span<const CellResult> results) const;

 private:
  Path path_;
  std::string suite_;
  std::string began_;
  Clock::time_point began_at_ = Clock::now();
  bool is_stream_ = false;  // a pipe or a device, which is written once and never replaced
};

}  // namespace aenv::matrix
