#pragma once

#include <optional>
#include <vector>

#include "base/deadline.h"
#include "base/file.h"
#include "base/json_fwd.h"
#include "guest/protocol/messages.h"
#include "net/uplink.h"
#include "storage/block/export.h"
#include "storage/store/settings.h"
#include "vmm/jail/confinement.h"

namespace aenv::vm {

// What a supervisor needs to know beyond the VM's record: the details of this host and this start. A server
// that outlives an upgrade sends the plan to a newer supervisor, so fields may only be added.
struct LaunchPlan {
  Path program;
  // The kernel and its modules are used only for a boot.
  Path kernel;
  std::vector<Path> modules;
  // In a restore without FUSE, guest memory is flattened into this file, unless another VM has done so.
  Path flat_memory;
  bool flat_memory_is_cached = false;
  bool use_fuse = true;
  // Whether to prefer ublk to FUSE, where the VMM can take its memory from a device.
  bool use_ublk = false;

  // What the guest has yet to do with its disks: mount the last `new_drives` of them, and grow the root's
  // filesystem to fill its disk. A guest that boots mounts the other disks too.
  size_t new_drives = 0;
  bool grow_root = false;

  bool resuming = false;
  // The VM resumes from sleep because a client wants it. Nobody would see a warning then, so the resume fails
  // if the VM would lose its network or any of its isolation.
  bool waking = false;
  bool write_tracking = true;
  Milliseconds timeout{0};
  vmm::Strictness strictness = vmm::Strictness::kAuto;
  std::optional<net::Uplink> uplink;  // if absent, the supervisor's own settings decide

  // How the starter reaches the sources of remote layers, as storage/cache/source_access.h describes. A
  // supervisor may be started without the starter's environment, so it cannot find that out by itself.
  std::vector<std::string> access;

  // A plan with only the fields that settings decide.
  static LaunchPlan from(const store::Settings& settings);
};

// Returns nothing if this user can use ublk or FUSE. Otherwise it returns why FUSE is unavailable, with the
// remedy.
std::optional<std::string> why_disk_files_unavailable();

void serialize(Codec& codec, LaunchPlan& plan);

}  // namespace aenv::vm
