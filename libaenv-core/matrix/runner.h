#pragma once

// matrix/ implements `aenv-fork --matrix`, which runs one command in a fresh clone for each combination of
// some variables. Each combination is called a cell. cells.h expands a matrix file to its cells, clone.h
// manages the VM of one attempt, and output_folder.h keeps the logs. tap.h and junit.h report the results.
//
// This file runs the cells.

#include <stop_token>

#include "base/disk_reserve.h"
#include "matrix/output_folder.h"
#include "matrix/result.h"
#include "service/vm_service.h"

namespace aenv::matrix {

struct Job {
  agent::Run command;
  vm::VmSpec start;  // if this has a name, each clone gets "NAME-NUMBER", with its cell's number
  size_t parallel = 1;
  uint32_t retries = 0;
  bool fail_fast = false;
  bool keep_failed = false;
  std::vector<Path> collect;  // paths to copy out of each guest; their last components must differ
  DiskReserve disk_reserve;   // the space that collecting files must leave free
};

// Receives the progress of each cell, and may be called from any thread. `position` is the cell's index in
// the list given to run_cells. An exception from an observer ends the run.
class Observer {
 public:
  virtual ~Observer() = default;
  // Called once for each attempt whose clone has started.
  virtual void on_clone_started(size_t position) = 0;
  // Called once for each cell, even a cell that is skipped.
  virtual void on_finished(size_t position, const CellResult& result) = 0;
  virtual void on_warning(std::string_view message) = 0;
};

using Kept = std::vector<std::unique_ptr<service::NewVms>>;

// Runs the job in a fresh clone for each cell. All clones start from the state that `source` has at the time
// of this call. After a cell ends with Verdict::kError, no more cells begin. After a stop is requested, the
// running cells are cancelled too. With `job.keep_failed`, it returns the clones of the failed cells, which
// are removed unless the caller calls `keep` on them.
Kept run_cells(service::VmService& service, const service::Source& source, const std::vector<Cell>& cells,
               const Job& job, const OutputFolder& output, Observer& observer, const std::stop_token& stop);

}  // namespace aenv::matrix
