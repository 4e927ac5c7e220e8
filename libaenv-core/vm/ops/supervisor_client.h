#pragma once

// Reaching whoever may change a VM: its supervisor while it runs, and the holder of its lock while it is
// paused.

#include "base/lock.h"
#include "vm/model/messages.h"

namespace aenv::vm {

// Sends a request on a connection to a supervisor, and returns the reply. A supervisor that goes away first
// is kDisconnected.
Document call_supervisor(int socket, const Document& request, Deadline deadline);

// Tells a running VM's supervisor something that needs no reply. False if no supervisor listens.
bool tell_supervisor(const VmFolder& folder, const Document& request, Deadline deadline);

// A paused VM, which stays paused while this holds its lock.
struct LockedVm {
  VmRecord record;
  FileLock lock;
};

// The functions below wait for the end of a start, pause or resume that is under way. A VM that has ended is
// an error, and one that is overdue is removed and reported missing.

// lock_if_paused locks and returns a VM that is paused, and returns nothing for a VM that runs.
std::optional<LockedVm> lock_if_paused(const store::Store& store, const VmId& id);

// The result of ask_or_lock. If the VM runs, `reply` is its supervisor's answer. If the VM is paused, no
// request is sent, and `held` has its record and its lock.
template <typename Reply>
struct ReplyOrHeld {
  Reply reply;
  std::optional<LockedVm> held;
};

ReplyOrHeld<Document> ask_or_lock(const store::Store& store, const VmId& id, const Document& request,
                                  LockMode mode);

template <typename Request>
ReplyOrHeld<typename Request::Reply> ask_or_lock(const store::Store& store, const VmId& id,
                                                 const Request& request, LockMode mode) {
  auto [reply, held] = ask_or_lock(store, id, encode_request(request), mode);
  if (held) return {.held = std::move(held)};
  return {.reply = reply.template as<typename Request::Reply>("the supervisor's reply")};
}

// Asks a running VM's supervisor to change the record. For a paused VM, calls `change` and stores the result
// durably.
template <typename Request>
void ask_or_change_record(const store::Store& store, const VmId& id, const Request& request,
                          const std::function<void(VmRecord&)>& change) {
  auto held = ask_or_lock(store, id, request, LockMode::kExclusive).held;
  if (!held) return;
  change(held->record);
  VmFolder(store, id).write(held->record, Durability::kPowerCut);
}

// Calls `attempt` with the VM's present record again and again, until it returns true.
void retry_until_settled(const store::Store& store, const VmId& id,
                         const std::function<bool(const VmRecord&)>& attempt);

}  // namespace aenv::vm
