#include "vm/ops/pool.h"

#include <functional>
#include <thread>

#include "vm/ops/boot_cache.h"
#include "vm/ops/removal.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kRetireTimeout{60};
constexpr std::chrono::seconds kLeaveTimeout{2};
constexpr Milliseconds kMemberPollInterval{20};

// Prevents two refills from both filling the same gap, and a refill from racing with a change or end of its
// pool.
FileLock lock_pools(const store::Store& store) {
  return FileLock::acquire(store.run() / "pools.lock", LockMode::kExclusive);
}

// A start may be taking the member this very moment, so a running member's supervisor is asked to end, not
// killed.
void retire(const store::Store& store, const VmRecord& member) {
  if (has_ended(member) || member.state == VmState::kPaused) return remove_vms(store, {member.id});
  try {
    tell_supervisor({store, member.id}, encode_request(Retire{}), Deadline::after(kRetireTimeout));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDisconnected) throw;
  }
}

struct PoolMembers {
  std::vector<VmId> ready;
  std::vector<VmRecord> members;

  [[nodiscard]] bool is_ready(const VmRecord& vm) const { return std::ranges::count(ready, vm.id) > 0; }
};

// Lists the pool's members, after waiting briefly for the running members that have no ready marker to leave
// the pool. Such a member is being taken by a start, or is about to be removed because the command that made
// it was killed, or just never got its marker.
PoolMembers settled_members(const store::Store& store, const std::string& ref) {
  for (const Deadline deadline = Deadline::after(kLeaveTimeout);;
       std::this_thread::sleep_for(kMemberPollInterval)) {
    PoolMembers listed{list_ready_markers(store, ref), list_vms(store)};
    std::erase_if(listed.members, [&](const VmRecord& vm) { return vm.pool != ref; });
    const auto may_be_leaving = [&](const VmRecord& vm) {
      return vm.state == VmState::kRunning && !listed.is_ready(vm);
    };
    if (deadline.passed() || std::ranges::none_of(listed.members, may_be_leaving)) return listed;
  }
}

// Retires all members but at most `max` that are running and have a ready marker with this key. Returns how
// many are left.
uint32_t shrink_pool(const store::Store& store, const std::string& ref, const Digest& key, uint32_t max) {
  const PoolMembers listed = settled_members(store, ref);
  std::vector<VmId> kept;
  for (const VmRecord& vm : listed.members) {
    if (vm.state == VmState::kRunning && kept.size() < max && is_ready_for(store, ref, vm.id, key)) {
      kept.push_back(vm.id);
    } else {
      retire(store, vm);
    }
  }
  for (const VmId& id : listed.ready) {
    if (std::ranges::find(kept, id) == kept.end()) remove_ready_marker(store, ref, id);
  }
  return static_cast<uint32_t>(kept.size());
}

// Loads the settings from the present files. The variables that were stored with the pool override them, in
// place of this process's own.
store::Settings settings_of(const store::Store& store, const Pool& pool) {
  if (!pool.variables) return store::Settings::load(store);
  std::vector<std::string> entries = pool.variables->entries();
  for (std::string& entry : Environment().filtered(std::not_fn(is_setting_variable)).entries())
    entries.push_back(std::move(entry));
  return store::Settings::load(store, Environment(std::move(entries)));
}

void fill(const store::Store& store, const Pool& pool, Progress& progress) {
  note_refill_begun(store, pool.ref);
  // If the pool's image or snapshot name has been removed, no start can take a member, so retire them all.
  if (!source_of(store, pool)) shrink_pool(store, pool.ref, {}, 0);
  const store::Settings settings = settings_of(store, pool);
  const store::Entry source = store::resolve(store, pool.ref);
  const Digest key = pool_key_of(store, settings, source, pool.spec, progress);
  const uint32_t count = pool.size - shrink_pool(store, pool.ref, key, pool.size);
  if (count == 0) return;
  NewVms vms = start_vms(store, settings, source, pool.spec, {.count = count, .pool = pool.ref}, progress);
  const std::vector<VmId> ids = vms.ids();
  for (const VmId& id : ids) warm_up(store, id);
  vms.keep();
  for (const VmId& id : ids) add_ready_marker(store, pool.ref, id, key);
}

}  // namespace

std::string pool_ref_of(const store::Store& store, const std::string& word) {
  // A pool outlasts the removal of its name.
  const bool known = std::ranges::count(list_pools(store), word, &Pool::ref) > 0;
  return known || store::find_name(store, word) ? word : store::resolve(store, word).id.hex();
}

void set_pool(const store::Store& store, const store::Settings& settings, Pool pool, Progress& progress) {
  const FileLock lock = lock_pools(store);
  const auto empty = [&] { shrink_pool(store, pool.ref, {}, 0); };
  if (pool.size == 0) {
    empty();
    return discard_pool(store, pool.ref);
  }
  pool.variables = settings.environment().filtered(is_setting_variable);
  fill(store, pool, progress);
  ScopeExit undo(empty);
  write_pool(store, pool);
  undo.dismiss();
}

void fill_pool(const store::Store& store, const std::string& ref, Progress& progress) {
  const FileLock lock = lock_pools(store);
  const auto pool = find_pool(store, ref);
  if (!pool) fail(ErrorCode::kNotFound, "there is no pool of '{}'; --size makes one", ref);
  fill(store, *pool, progress);
}

void retire_useless_members(const store::Store& store) {
  const auto is_useless = [&](const VmRecord& vm) {
    if (vm.pool.empty()) return false;
    const std::vector<Pool> pools = list_pools(store);
    const auto pool = std::ranges::find(pools, vm.pool, &Pool::ref);
    return pool == pools.end() || vm.state != VmState::kRunning || vm.source != source_of(store, *pool);
  };
  if (std::ranges::none_of(list_vms(store), is_useless)) return;
  const FileLock lock = lock_pools(store);
  for (const VmRecord& vm : list_vms(store)) {
    if (is_useless(vm)) retire(store, vm);
  }
}

std::vector<VmId> ready_members(const store::Store& store, const Pool& pool) {
  const auto source = source_of(store, pool);
  std::vector<VmId> members = list_ready_markers(store, pool.ref);
  std::erase_if(members, [&](const VmId& id) {
    const auto vm = VmFolder(store, id).observe();
    return !vm || vm->pool != pool.ref || vm->state != VmState::kRunning || vm->source != source;
  });
  return members;
}

}  // namespace aenv::vm
