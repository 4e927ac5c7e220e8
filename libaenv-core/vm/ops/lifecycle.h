#pragma once

#include "guest/protocol/session.h"
#include "base/progress.h"
#include "vm/ops/removal.h"
#include "vm/model/record.h"
#include "storage/store/settings.h"

// What can be done to a VM that exists.
namespace aenv::vm {

// Returns once the VM is durably stored and has no process. One that was asleep no longer wakes by itself.
void pause_vm(const store::Store& store, const VmId& id);
// The same as if it were idle. One that is paused stays as it is.
void put_to_sleep(const store::Store& store, const VmId& id);
// Resuming a running VM does nothing. After a failure the VM is still paused.
void resume_vm(const store::Store& store, const store::Settings& settings, const VmId& id,
               Progress& progress);
// A new `ttl` counts from now, or from when a VM that was paused on request resumes.
void change_lifetime(const store::Store& store, const VmId& id, const LifetimeChange& change);

// Fills in the environment, user and working directory that a command leaves to its image.
void apply_defaults(agent::Run& run, const store::CommandDefaults& defaults);
// For a command in the guest. Both wake a VM that is asleep, and an open connection keeps it awake. Otherwise
// it must be running at first; if it is paused on request later, the command waits.
agent::Connector connector_for(const store::Store& store, const VmId& id);
UniqueFd connect_to_agent(const store::Store& store, const VmId& id);

// A paused VM, which stays so while its lock is held.
struct HeldVm {
  VmRecord record;
  FileLock lock;
};
// Sends a request to the VM's supervisor and returns the result, or holds the VM if it is paused. It waits
// out a start, pause or resume that is under way. A VM that has ended is an error.
std::optional<HeldVm> ask_or_hold(const store::Store& store, const VmId& id, const Json& request,
                                  LockMode mode, Json& result);

}  // namespace aenv::vm
