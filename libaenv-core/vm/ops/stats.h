#pragma once

#include "storage/block/export.h"
#include "vm/model/record.h"
#include "vm/ops/process_usage.h"

namespace aenv::vm {

// What a VM's VMM and supervisor have used together, since it last started or resumed.
struct VmStats {
  double cpu_seconds = 0;
  double cpu_percent = 0;  // of one CPU, over the interval
  MemoryUsage memory;
  block::ExportCounters disk;  // all its disks
  uint64_t upper_bytes = 0;    // what it has written to its disks since its last snapshot
};

// Returns one VmStats for each VM, all zero for a VM that is not running. The call lasts for `interval` if
// any VM is running.
std::vector<VmStats> measure_vms(const store::Store& store, const std::vector<VmRecord>& vms,
                                 Milliseconds interval);

void serialize(Codec& codec, VmStats& stats);

}  // namespace aenv::vm
