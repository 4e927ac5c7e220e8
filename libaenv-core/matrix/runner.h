#pragma once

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
  std::vector<Path> collect;  // with different names
  DiskReserve disk_reserve;   // which collected files leave free
};

// Told of each cell, from any thread. A position counts from 0 among the cells that are run. What it
// throws ends the run.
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

// Runs the job in a fresh clone for each cell, all from the source as it is now. After an error of ours no
// more cells begin; after a stop, those under way end too. Returns the clones of failed cells, if the job
// keeps those: the caller has yet to call `keep`.
Kept run_cells(service::VmService& service, const service::Source& source, const std::vector<Cell>& cells,
               const Job& job, const OutputFolder& output, Observer& observer, const std::stop_token& stop);

}  // namespace aenv::matrix
