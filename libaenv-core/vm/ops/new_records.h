#pragma once

// The last step of planning a start: from a checkpoint to the records of the new VMs.

#include "vm/ops/start.h"

namespace aenv::vm {

// Is given the new VMs' records, whose unpublished layers are the workspace's.
using LaunchFunction = std::function<void(const store::Workspace&, std::vector<VmRecord>, const LaunchPlan&)>;

struct PlannedStart {
  const VmSpec& spec;
  const Batch& batch;
  store::RecordId source;
  std::optional<NetworkChoice> parent_network;
  Checkpoint checkpoint;
  LaunchPlan plan;
};

// Adds the drives, volumes and copies to the checkpoint, and calls `launch` while it holds the volumes'
// locks.
void make_records(store::Workspace& workspace, const store::Settings& settings, PlannedStart start,
                  Progress& progress, const LaunchFunction& launch);

}  // namespace aenv::vm
