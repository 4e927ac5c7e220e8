#pragma once

// matrix/ implements `aenv-fork --matrix`, which runs one command in a fresh clone for each combination of
// some variables. Each combination is called a cell. workflow.h finds the matrix in a file, expression.h
// works out its expressions, and cells.h expands it to its cells. clone.h manages the VM of one attempt,
// diagnosis.h looks for the cause of a failure, harvest.h takes files and test cases out of the VM, and
// output_folder.h keeps the logs. tap.h, junit.h and json_report.h report the results.
//
// This file runs the cells.

#include <stop_token>

#include "matrix/job.h"
#include "matrix/output_folder.h"

namespace aenv::matrix {

// Receives the progress of each cell, and may be called from any thread. `position` is the cell's index in
// the job. An exception from an observer ends the run.
class Observer {
 public:
  virtual ~Observer() = default;
  // Called once for each attempt whose clone has started.
  virtual void on_clone_started(size_t position) = 0;
  // Called with the plain lines of a command's output as they come, if the job streams them.
  virtual void on_output(size_t position, const std::vector<std::string>& lines) = 0;
  // Called once for each cell, even a cell that is skipped.
  virtual void on_finished(size_t position, CellResult result) = 0;
  virtual void on_warning(std::string_view message) = 0;
};

using Kept = std::vector<std::unique_ptr<service::NewVms>>;

// Runs the job in a fresh clone for each cell. All clones start from the state that their source has at the
// time of this call. After a cell ends with Verdict::kError, no more cells begin. After a stop is requested,
// the running cells are cancelled too. With `job.keep_failed`, it returns the clones of the failed cells,
// which are removed unless the caller calls `keep` on them.
Kept run_cells(service::VmService& service, const Job& job, const OutputFolder& output, Observer& observer,
               const std::stop_token& stop);

}  // namespace aenv::matrix
