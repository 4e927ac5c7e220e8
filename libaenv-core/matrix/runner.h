#pragma once

// matrix/ is `aenv-fork --matrix`: it runs one command in a fresh clone for each combination of some
// variables, which is called a cell. cells.h expands a matrix file to its cells, clone.h is the VM of one
// attempt, and output_folder.h keeps the logs. tap.h and junit.h report the results.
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
  vm::VmSpec start;  // a name gets "-NUMBER"
  size_t parallel = 1;
  uint32_t retries = 0;
  bool fail_fast = false;
  bool keep_failed = false;
  std::vector<Path> collect;  // paths to copy out of each guest; their last components must differ
  DiskReserve disk_reserve;   // the space that collecting files must leave free
};

// Receives the progress of each cell, from any thread. A position counts from 0 among the cells that are run.
// An exception from an observer ends the run.
class Observer {
 public:
  virtual ~Observer() = default;
  // Once for each attempt.
  virtual void on_clone_started(size_t position) = 0;
  // Once for each cell, even one that is skipped.
  virtual void on_finished(size_t position, const CellResult& result) = 0;
  virtual void on_warning(std::string_view message) = 0;
};

using Kept = std::vector<std::unique_ptr<service::NewVms>>;

// Runs the job in a fresh clone for each cell, all from the source as it is now. After a cell ends with
// Verdict::kError, no more cells begin. After a stop is requested, the cells under way end too. Returns the
// clones of failed cells, if the job keeps those: the caller has yet to call `keep`.
Kept run_cells(service::VmService& service, const service::Source& source, const std::vector<Cell>& cells,
               const Job& job, const OutputFolder& output, Observer& observer, const std::stop_token& stop);

}  // namespace aenv::matrix
