#pragma once

#include "base/progress.h"
#include "guest/protocol/session.h"
#include "storage/store/settings.h"
#include "vm/model/amendment.h"
#include "vm/model/record.h"
#include "vm/ops/removal.h"

// What can be done to a VM that exists.
namespace aenv::vm {

// Returns once the VM is durably stored and has no process. A VM that was asleep no longer wakes by itself.
void pause_vm(const store::Store& store, const VmId& id);
// Pauses a VM as if it were idle, so that it wakes when it is used. A VM that is paused already stays as it
// is.
void put_to_sleep(const store::Store& store, const VmId& id);
// Resuming a running VM does nothing. After a failure the VM is still paused.
void resume_vm(const store::Store& store, const store::Settings& settings, const VmId& id,
               Progress& progress);
// A new `ttl` counts from now, or, if the VM was paused on request, from when it resumes.
void change_lifetime(const store::Store& store, const VmId& id, const LifetimeChange& change);

void amend_vm(const store::Store& store, const VmId& id, const Amendment& amendment);

// Fills in the environment, user and working directory from the image's defaults, where the command does not
// give its own.
void apply_defaults(agent::Run& run, const store::CommandDefaults& defaults);
// Resumes a VM that is asleep, for someone who wants to use it. The wake fails if the VM would lose its
// network or any of its isolation. A VM that was paused on request is an error, and a running one is left
// alone.
void wake_vm(const store::Store& store, const store::Settings& settings, const VmId& id);

// Called to wake a VM that is asleep. An empty Waker stands for wake_vm, with the state directory's settings.
using Waker = std::function<void()>;

// These connect to the guest's agent. They wake a VM that is asleep, and an open connection keeps it awake.
// If the VM was paused on request, connect_to_agent and the connector's first call throw. The connector's
// later calls return no socket instead, so that a command which is under way waits for a resume.
UniqueFd connect_to_agent(const store::Store& store, const VmId& id, const Waker& wake = {});
agent::Connector connector_for(const store::Store& store, const VmId& id, Waker wake = {});

}  // namespace aenv::vm
