#include "vm/ops/removal.h"

#include <sys/socket.h>

#include <thread>

#include "base/socket.h"
#include "guest/protocol/session.h"
#include "storage/block/client.h"
#include "vm/model/claim.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/hooks.h"
#include "vm/ops/network_control.h"
#include "vm/ops/supervisor_client.h"
#include "vm/ops/volume_use.h"
#include "vmm/host/drivers.h"
#include "vmm/jail/enclosure.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kKillTimeout{30};
// Another command may be saving the VM's volumes, or running its hooks.
constexpr std::chrono::minutes kRemovalLockTimeout{10};
constexpr std::chrono::minutes kVolumeSyncTimeout{2};
constexpr Milliseconds kRemovalPollInterval{2};

bool has_no_process(const VmRecord& record) { return has_ended(record) || record.state == VmState::kPaused; }

bool is_past_removal(const Lifetime& lifetime) {
  return lifetime.on_ttl == Expiry::kRemove && lifetime.expired();
}

// The process that listens on the VM's control socket. A socket file in a copied state directory has no
// listener.
std::optional<ProcessId> find_listener(const VmFolder& folder) {
  const UniqueFd socket = try_connect_unix(folder.control_socket());
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return ProcessId::of(peer.pid);
}

// Like `observe`, but the returned record names only processes that belong to the VM in this state directory,
// and never those of an original from which the directory was copied.
std::optional<VmRecord> observe_own_processes(const VmFolder& folder) {
  auto record = folder.observe();
  if (!record) return record;
  if (ran_elsewhere(folder, *record)) {
    record->supervisor.reset();
    record->vmm.reset();
  } else if (record->state == VmState::kLost && !record->supervisor) {
    record->supervisor = find_listener(folder);  // the VM may still run, with only its record damaged
  }
  return record;
}

// Throws if the supervisor finds that the VM has failed.
void throw_if_failed(const VmFolder& folder) {
  try {
    tell_supervisor(folder, encode_request(CheckHealth{}), Deadline::after(kVolumeSyncTimeout));
  } catch (const Error& error) {
    // After any other error, the record below says whether the VM has failed.
    if (error.code() == ErrorCode::kDisconnected) throw;
  }
  if (const auto now = folder.observe(); now && has_ended(*now)) throw not_running(*now);
}

// Has the guest write out its cache, which would otherwise be lost to its volumes when it is killed.
void sync_volumes(const VmFolder& folder, const VmRecord& record, Progress& progress) {
  const auto is_running = [&] {
    const auto now = folder.observe();
    return now && now->state == VmState::kRunning;
  };
  if (!record.writes_volumes() || !is_running()) return;
  try {
    // The socket is hidden while the VM pauses for being idle. That pause syncs the guest too.
    const auto connect = [&] {
      if (!is_running()) fail(ErrorCode::kFailed, "it has stopped");
      return try_connect_unix(folder.agent_socket());
    };
    agent::run_quietly(connect, {.argv = {"sync"}, .builtin = true}, Deadline::after(kVolumeSyncTimeout));
    // The host's page cache may have lost the writes without the guest hearing of it.
    if (vmm::traits_of(record.checkpoint.machine).writes_through_page_cache) throw_if_failed(folder);
  } catch (const Error& error) {
    const auto now = folder.observe();
    if (!now || now->state == VmState::kPaused) return;
    progress.warn(fmt::format("VM {} did not write out its files, so its volumes may lack the latest: {}",
                              record.label(), error.what()));
  }
}

void remove_vm(const store::Store& store, const VmRecord& found, Progress& progress) {
  auto ended = end_vm(store, found.id);
  if (!ended) return;
  if (has_ended(found)) ended->record.state = found.state;
  finish_removal(store, ended->record, progress);
}

}  // namespace

std::optional<EndedVm> end_vm(const store::Store& store, const VmId& id, LockMode mode) {
  const VmFolder folder(store, id);
  for (const Deadline deadline = Deadline::after(kRemovalLockTimeout); !deadline.passed();
       std::this_thread::sleep_for(kRemovalPollInterval)) {
    const auto record = observe_own_processes(folder);
    if (!record) return std::nullopt;
    // The VMM dies with its supervisor, but a moment later.
    for (const auto& process : {record->supervisor, record->vmm}) {
      if (process) process->kill_and_wait(Deadline::after(kKillTimeout));
    }
    auto lock = FileLock::try_acquire_existing(folder.lock_file(), mode);
    if (!lock && path_exists(folder.lock_file())) continue;
    auto last = folder.observe();
    if (!last) return std::nullopt;
    if (ran_elsewhere(folder, *last)) {
      cancel_stop_hooks(store, id);
    } else {
      if (last->supervisor) block::Client(store).release(*last->supervisor);
      vmm::clear_enclosure(folder.vmm_folder());
    }
    return EndedVm{std::move(*last), std::move(lock)};
  }
  fail(ErrorCode::kRetry, "it is busy");
}

void remove_services(const store::Store& store, const VmRecord& owner, Progress& progress) {
  std::vector<VmId> services;
  for (const auto& [name, id] : services_of(owner)) services.push_back(id);
  if (!services.empty()) remove_vms(store, services, progress);
}

void remove_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress) {
  // Supervisors take a while to die, so all are killed first, and only then is each waited for.
  std::vector<VmRecord> records;
  std::vector<VmRecord> networks;
  std::optional<Error> first_error;
  const auto attempt = [&](const VmId& id, const std::function<void()>& work) {
    try {
      with_context("removing VM " + id.text(), work);
    } catch (const Error& error) {
      if (!first_error) first_error = error;
    }
  };
  for (const VmId& id : ids) {
    attempt(id, [&] {
      const VmFolder folder(store, id);
      auto record = observe_own_processes(folder);
      if (!record) return;
      sync_volumes(folder, *record, progress);
      if (record->supervisor) record->supervisor->kill();
      networks.push_back(*record);
      networks.back().id = network_id_of(folder, *record);
      records.push_back(std::move(*record));
    });
  }
  for (const VmRecord& record : records) attempt(record.id, [&] { remove_vm(store, record, progress); });
  clear_networks(networks, progress);
  if (first_error) throw Error(*first_error);
}

bool is_overdue(const VmRecord& record) { return has_no_process(record) && is_past_removal(record.lifetime); }

std::vector<VmRecord> remove_overdue_vms(const store::Store& store, Progress& progress) {
  std::vector<VmRecord> records = list_vms(store);
  std::erase_if(records, [&](const VmRecord& record) {
    try {
      if (!is_overdue(record)) return false;
      remove_vms(store, {record.id}, progress);
      return true;
    } catch (const Error& error) {
      progress.warn(error.what());
      return false;
    }
  });
  return records;
}

void remove_abandoned_vms(const store::Store& store, Progress& progress) {
  list_abandoned_vms(store);  // which unlists the owner locks of VMs that are gone
  remove_abandoned_vms(store, list_vm_ids(store), progress);
}

void remove_abandoned_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress) {
  for (const VmId& id : ids) {
    try {
      const VmFolder folder(store, id);
      const auto record = is_abandoned(folder) ? folder.observe() : std::nullopt;
      if (record && has_no_process(*record)) remove_vms(store, {id}, progress);
    } catch (const Error& error) {
      progress.warn(error.what());
    }
  }
}

void remove_if_unwanted(const store::Store& store, const VmId& id, Progress& progress) try {
  const VmFolder folder(store, id);
  for (const Deadline deadline = Deadline::after(kVolumeSyncTimeout); !deadline.passed();
       std::this_thread::sleep_for(10 * kRemovalPollInterval)) {
    const auto record = folder.observe();
    if (!record || !(is_past_removal(record->lifetime) || is_abandoned(folder))) return;
    if (has_no_process(*record)) return remove_vms(store, {id}, progress);
  }
} catch (const Error& error) {
  progress.warn(error.what());
}

void remove_unwanted_users(const store::Store& store, const std::set<std::string>& volumes,
                           Progress& progress) {
  if (volumes.empty()) return;
  for (const VmRecord& vm : list_vms(store)) {
    if (std::ranges::any_of(vm.volumes, [&](const VolumeUse& use) { return volumes.contains(use.name); }))
      remove_if_unwanted(store, vm.id, progress);
  }
}

void finish_removal(const store::Store& store, const VmRecord& record, Progress& progress) {
  save_volumes(store, record, progress);
  run_stop_hooks(store, record, has_ended(record) ? to_string(record.state) : "removed", progress);
  remove_services(store, record, progress);
  unlist_owner_lock(store, record.id);
  discard_vm(store, record);
  // If a power cut brought the VM back, it would later overwrite what the volume's next writer left.
  if (record.writes_volumes()) sync_path(store.vms());
}

}  // namespace aenv::vm
