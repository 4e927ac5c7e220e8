#include "vm/ops/pool_record.h"

#include "base/damage.h"
#include "base/sha256.h"
#include "base/shared_process.h"
#include "base/text.h"
#include "vm/ops/network_control.h"
#include "vmm/jail/jail.h"

namespace aenv::vm {
namespace {

Path pools_folder(const store::Store& store) { return store.root() / "pools"; }

Path pool_folder(const store::Store& store, const std::string& ref) {
  return pools_folder(store) / store::name_to_file_name(ref);
}

Path ready_folder(const store::Store& store, const std::string& ref) {
  return pool_folder(store, ref) / "ready";
}

// Held by the refill that waits for the pools' lock, if there is one. This prevents a burst of starts from
// each spawning a refill.
Path waiting_refill_lock(const store::Store& store, const std::string& ref) {
  return pool_folder(store, ref) / "refill.lock";
}

// All that makes one member differ from another.
struct MemberKey {
  VmRecord record;
  LaunchPlan plan;
  uid_t user;
  bool may_change_user;
  bool may_use_veth;
  Path network_namespace;
};

void serialize(Codec& codec, MemberKey& key) {
  codec.required("record", key.record);
  codec.required("plan", key.plan);
  codec.required("user", key.user);
  codec.required("may_change_user", key.may_change_user);
  codec.required("may_use_veth", key.may_use_veth);
  codec.required("network_namespace", key.network_namespace);
}

// Unlike the rest of its key, a member's policy can be changed while it waits.
bool has_same_policy(const VmRecord& member, const VmRecord& wanted) {
  return member.network.policy == wanted.network.policy && limits_of(member) == limits_of(wanted);
}

// Whether the member has tighter resource limits than this process, inherited from the job that filled the
// pool.
bool has_tighter_limits(const VmRecord& member) {
  return member.supervisor && has_tighter_limits_than_ours(member.supervisor->pid);
}

void take_from(const store::Store& store, const Pool& pool, const Digest& key, std::vector<VmRecord>& records,
               NewVms& vms) {
  const std::vector<VmId> ready = list_ready_markers(store, pool.ref);
  bool needs_refill = ready.empty();
  // The supervisor of a member that is taken starts a refill itself. This refill is for the pool's other
  // gaps.
  const ScopeExit refill([&] {
    if (needs_refill) refill_in_background(store, pool.ref);
  });
  for (const VmId& id : ready) {
    if (records.empty()) return;
    const auto member = VmFolder(store, id).observe();
    if (!member || member->state != VmState::kRunning || !is_ready_for(store, pool.ref, id, key)) {
      // A member with a different key may mean that the settings or the installation have changed. The refill
      // checks that, and replaces such members.
      needs_refill = true;
    } else if (has_tighter_limits(*member)) {
      // The refill removes a member that has no ready marker.
      remove_ready_marker(store, pool.ref, id);
      needs_refill = true;
    } else if (has_same_policy(*member, records.front()) && remove_ready_marker(store, pool.ref, id)) {
      const bool needed = std::exchange(needs_refill, true);
      // An error, such as a name that is taken, leaves the member waiting.
      ScopeExit put_back([&] { add_ready_marker(store, pool.ref, id, key); });
      const bool adopted = vms.adopt(id, records.front());
      put_back.dismiss();
      if (!adopted) continue;
      needs_refill = needed;
      records.erase(records.begin());
    }
  }
}

}  // namespace

void serialize(Codec& codec, Pool& pool) {
  codec.required("size", pool.size);
  codec.required("options", pool.spec);
  codec.optional("variables", pool.variables);
}

std::optional<Pool> find_pool(const store::Store& store, const std::string& ref) {
  const Path file = pool_folder(store, ref) / "pool.json";
  const auto text = read_file_if_exists(file);
  if (!text) return std::nullopt;
  auto pool = from_json_text<Pool>(*text, file.native());
  pool.ref = ref;
  return pool;
}

std::vector<Pool> list_pools(const store::Store& store) {
  std::vector<Pool> pools;
  for (const std::string& name : list_directory(pools_folder(store))) {
    try {
      if (auto pool = find_pool(store, percent_decode(name))) pools.push_back(std::move(*pool));
    } catch (const Error& error) {
      // A damaged pool must not stop every start. fsck reports it.
      if (!is_damage(error)) throw;
    }
  }
  return pools;
}

void write_pool(const store::Store& store, const Pool& pool) {
  make_directories(pool_folder(store, pool.ref), 0700);
  write_file_atomically(pool_folder(store, pool.ref) / "pool.json", to_json_text(pool, 2) + "\n");
}

void discard_pool(const store::Store& store, const std::string& ref) { remove_tree(pool_folder(store, ref)); }

std::optional<store::RecordId> source_of(const store::Store& store, const Pool& pool) {
  const auto id = Digest::from_hex(pool.ref);
  if (!id) return store::find_name(store, pool.ref);
  return store::find_record_file(store, *id) ? id : std::nullopt;
}

Digest pool_key(VmRecord record, LaunchPlan plan) {
  record.id = {};
  record.name = record.created = record.pool = {};
  record.labels = {};
  record.replaces.reset();
  record.lifetime = {};
  record.kept = without_fields_given_later(std::move(record.kept));
  // The timeout matters only until the guest runs, and the access is replaced when the member is taken.
  plan.timeout = {};
  plan.access = {};
  const bool is_online = record.network.mode != net::Mode::kNone;
  if (!is_online) plan.uplink.reset();
  // A guest's packets leave through the network namespace of the process that started it.
  std::error_code unused;
  const Path network = is_online ? std::filesystem::read_symlink("/proc/self/ns/net", unused) : Path();
  return sha256(to_json_text(MemberKey{std::move(record), std::move(plan), ::geteuid(),
                                       vmm::may_change_user(), is_online && net::may_use_veth(), network}));
}

std::vector<VmId> list_ready_markers(const store::Store& store, const std::string& ref) {
  std::vector<VmId> members;
  for (const std::string& name : list_directory(ready_folder(store, ref))) {
    if (auto id = VmId::parse(name)) members.push_back(std::move(*id));
  }
  return members;
}

void add_ready_marker(const store::Store& store, const std::string& ref, const VmId& member,
                      const Digest& key) {
  make_directories(ready_folder(store, ref));
  write_file_atomically(ready_folder(store, ref) / member.text(), key.hex(), Durability::kCrash);
}

bool is_ready_for(const store::Store& store, const std::string& ref, const VmId& member, const Digest& key) {
  return read_file_if_exists(ready_folder(store, ref) / member.text()) == key.hex();
}

bool remove_ready_marker(const store::Store& store, const std::string& ref, const VmId& member) {
  return ::unlink((ready_folder(store, ref) / member.text()).c_str()) == 0;
}

void refill_in_background(const store::Store& store, const std::string& ref) {
  const auto waiting = FileLock::try_acquire(waiting_refill_lock(store, ref), LockMode::kExclusive);
  if (!waiting) return;
  // The new process holds the lock from here on, through the descriptor that it inherits.
  spawn_shared(with_own_path({.program = companion("aenv-vm"),
                              .arguments = {"pool", "--state-dir", store.root(), ref},
                              .fds = {-1, -1, -1, waiting->fd()}}));
}

void note_refill_begun(const store::Store& store, const std::string& ref) {
  ::unlink(waiting_refill_lock(store, ref).c_str());
}

std::vector<VmRecord> take_from_pools(const store::Store& store, std::vector<VmRecord> records,
                                      const LaunchPlan& plan, NewVms& vms) {
  for (const Pool& pool : list_pools(store)) {
    if (!records.empty() && source_of(store, pool) == records.front().source)
      take_from(store, pool, pool_key(records.front(), plan), records, vms);
  }
  return records;
}

}  // namespace aenv::vm
