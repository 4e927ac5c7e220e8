#include "vm/ops/supervisor_client.h"

#include <thread>

#include "base/rpc.h"
#include "base/socket.h"
#include "vm/ops/removal.h"

namespace aenv::vm {
namespace {

constexpr std::string_view kSupervisor = "the VM's supervisor";
constexpr std::chrono::minutes kSettleTimeout{10};
constexpr Milliseconds kSettlePollInterval{2};

std::optional<LockedVm> try_hold(const VmFolder& folder, LockMode mode) {
  auto lock = FileLock::try_acquire_existing(folder.lock_file(), mode);
  auto record = lock ? folder.read() : std::nullopt;
  if (!record || record->state != VmState::kPaused) return std::nullopt;
  return LockedVm{std::move(*record), std::move(*lock)};
}

}  // namespace

Document call_supervisor(int socket, const Document& request, Deadline deadline) {
  send_message(socket, request.json(), kSupervisor, deadline);
  return receive_result(socket, kSupervisor, deadline);
}

bool tell_supervisor(const VmFolder& folder, const Document& request, Deadline deadline) {
  const UniqueFd socket = try_connect_unix(folder.control_socket());
  if (socket) call_supervisor(socket.get(), request, deadline);
  return static_cast<bool>(socket);
}

void retry_until_settled(const store::Store& store, const VmId& id,
                         const std::function<bool(const VmRecord&)>& attempt) {
  for (const Deadline deadline = Deadline::after(kSettleTimeout);;
       std::this_thread::sleep_for(kSettlePollInterval)) {
    const VmRecord record = load_vm(store, id);
    if (is_overdue(record)) {
      remove_vms(store, {id});
      fail(ErrorCode::kNotFound, "VM {} has been removed, since its time ran out", record.label());
    }
    if (has_ended(record)) throw not_running(record);
    if (attempt(record)) return;
    if (deadline.passed()) fail(ErrorCode::kRetry, "VM {} is busy", id.text());
  }
}

std::optional<LockedVm> lock_if_paused(const store::Store& store, const VmId& id) {
  std::optional<LockedVm> held;
  retry_until_settled(store, id, [&](const VmRecord& record) {
    if (record.state == VmState::kPaused) held = try_hold({store, id}, LockMode::kExclusive);
    return held || record.state == VmState::kRunning;
  });
  return held;
}

ReplyOrHeld<Document> ask_or_lock(const store::Store& store, const VmId& id, const Document& request,
                                  LockMode mode) {
  const VmFolder folder(store, id);
  ReplyOrHeld<Document> outcome;
  retry_until_settled(store, id, [&](const VmRecord& record) {
    if (record.state == VmState::kPaused) {
      outcome.held = try_hold(folder, mode);
      return outcome.held.has_value();
    }
    try {
      const UniqueFd socket = try_connect_unix(folder.control_socket());
      if (socket) outcome.reply = call_supervisor(socket.get(), request, Deadline::never());
      return static_cast<bool>(socket);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDisconnected) throw;
      return false;
    }
  });
  return outcome;
}

}  // namespace aenv::vm
