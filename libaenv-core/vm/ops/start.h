#pragma once

// Starting and forking VMs on this host. Commands and servers come here through service/vm_service.h.

#include <variant>

#include "storage/store/settings.h"
#include "vm/model/record.h"
#include "vm/ops/launcher.h"

namespace aenv::vm {

// A VM as it was at one instant. Any number of forks may use it while the capture's workspace lasts.
struct CapturedVm {
  VmRecord record;
  VmSpec inheritable;  // as spec_of gave it
  Checkpoint checkpoint;
  Path workspace_folder;
  std::vector<CapturedVm> services;  // in the order of services_of(record)

  // With `for_cold_boot`, the guests first write out their files.
  static CapturedVm of(store::Workspace& workspace, const VmId& id, bool for_cold_boot);
};

// An image or snapshot, a VM that is to be captured now, or an earlier capture.
using StartSource = std::variant<store::Entry, VmId, CapturedVm>;

struct StartArguments;

// The options that apply to a whole call of start_vms, rather than to each VM.
struct Batch {
  uint32_t count = 1;          // with more than one, names get "-1", "-2" and so on
  std::string pool;            // the VMs are to wait in this pool
  bool needs_profile = false;  // a VM that is given no profile, and inherits none, gets the default one
  // The VMs are services. An image then runs its entrypoint, with these variables added.
  bool as_service = false;
  std::vector<std::string> service_env;
  // The source is one of a snapshot's saved services, under the ID of that snapshot.
  bool is_saved_service = false;
  // The network choice that the spec's request changes, in place of the settings' or the parent's.
  std::optional<NetworkChoice> network;
  // Returns more disks, as service::HostCopies::add_disks does. The VMs then come from no pool.
  std::function<std::vector<DiskState>(store::Workspace&, const Checkpoint&, size_t free_copy_slots)>
      add_disks;
  // Makes the last changes to the record of the VM with this index.
  std::function<void(uint32_t index, VmRecord&)> adjust;
  // For a reset: the VM whose place the new one will take, and its services, each named by its hostname. No
  // hooks are run for a stand-in.
  std::optional<VmId> stands_in_for;
  std::vector<StartArguments> services;
};

struct StartArguments {
  StartSource source;
  VmSpec spec;
  Batch batch;
};

// The network limits of an image, a snapshot or a capture.
std::vector<store::NetworkLimit>& network_limits_of(StartSource& source);
// Puts the VMs of such a source under these limits too.
void add_limits(StartSource& source, const std::vector<store::NetworkLimit>& limits);

// Starts VMs and their services, and returns once they can run commands. Forks inherit from their parent as
// the spec's list of fields says. If any VM fails to start, all are removed.
NewVms start_vms(const store::Store& store, const store::Settings& settings, const StartSource& source,
                 const VmSpec& spec, const Batch& batch, Progress& progress);

// A digest of all that would shape a VM with this spec. A start can take a pool's member only if their keys
// are equal. This boots an image that has no cached boot yet.
Digest pool_key_of(const store::Store& store, const store::Settings& settings, const store::Entry& source,
                   const VmSpec& spec, Progress& progress);

}  // namespace aenv::vm
