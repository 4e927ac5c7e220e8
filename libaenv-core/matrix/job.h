#pragma once

#include "base/disk_reserve.h"
#include "base/secret_mask.h"
#include "matrix/path_pattern.h"
#include "matrix/remains.h"
#include "service/vm_service.h"

namespace aenv::matrix {

// What a clone is started from, and how.
struct Launch {
  service::Source source;
  vm::VmSpec spec;  // if this has a name, each clone gets "NAME-NUMBER", with its cell's number
};

struct Job {
  std::vector<Cell> cells;
  std::vector<Launch> launches;
  std::vector<size_t> launch_of_cell;  // for each of `cells`, an index of `launches`

  std::shared_ptr<service::HostCopies> copies;  // may be null

  agent::Run command;
  Secrets secrets;
  SecretMask mask;  // of `secrets`
  size_t parallel = 1;
  uint32_t retries = 0;
  bool fail_fast = false;
  bool keep_failed = false;
  bool save_failed = false;
  bool streams_output = false;
  RepeatedOptions repeated_options;
  std::vector<PathPattern> collect;     // what to copy out of each guest
  std::vector<PathPattern> junit_from;  // the reports that the command writes
  DiskReserve disk_reserve;             // the space that collecting files must leave free

  // Returns the cell as reports and the names of folders may show it, with secrets masked.
  [[nodiscard]] Cell shown(Cell cell) const {
    for (Variable& variable : cell.variables) variable.value = mask.hide(variable.value);
    return cell;
  }
};

}  // namespace aenv::matrix
