#include "vm/ops/pool_record.h"

#include "base/damage.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/shared_process.h"
#include "base/text.h"
#include "vm/ops/network_control.h"
#include "vmm/jail.h"

namespace aenv::vm {
namespace {

Path pools_folder(const store::Store& store) { return store.root() / "pools"; }

Path pool_folder(const store::Store& store, const std::string& ref) {
  return pools_folder(store) / store::name_to_file_name(ref);
}

Path ready_folder(const store::Store& store, const std::string& ref) {
  return pool_folder(store, ref) / "ready";
}

// Locked by the refill that waits for its turn, if there is one.
Path waiting_refill_lock(const store::Store& store, const std::string& ref) {
  return pool_folder(store, ref) / "refill.lock";
}

Json encode_options(const StartOptions& options) {
  Json json{{"policy", options.network.policy}, {"reset_policy", options.network.reset}};
  const auto add = [&](const char* key, const auto& value) {
    if (value) json[key] = *value;
  };
  add("cpus", options.shape.cpus);
  add("memory_bytes", options.shape.memory_bytes);
  add("vmm", options.shape.vmm);
  add("accel", options.shape.accel);
  add("kernel", options.shape.kernel);
  add("disk_iops", options.disk_iops);
  add("disk_bytes_per_second", options.disk_bytes_per_second);
  if (options.network.mode) json["net"] = to_string(*options.network.mode);
  return json;
}

StartOptions decode_options(const Json& json) {
  StartOptions options{.shape = {.cpus = optional_field<uint32_t>(json, "cpus"),
                                 .memory_bytes = optional_field<uint64_t>(json, "memory_bytes"),
                                 .vmm = optional_field<std::string>(json, "vmm"),
                                 .accel = optional_field<std::string>(json, "accel"),
                                 .kernel = optional_field<std::string>(json, "kernel")},
                       .disk_iops = optional_field<uint64_t>(json, "disk_iops"),
                       .disk_bytes_per_second = optional_field<uint64_t>(json, "disk_bytes_per_second")};
  if (const auto mode = optional_field<std::string>(json, "net"))
    options.network.mode = net::parse_mode(*mode);
  json.at("policy").get_to(options.network.policy);
  json.at("reset_policy").get_to(options.network.reset);
  return options;
}

// Unlike the rest of its key, a member's policy can be changed while it waits.
bool has_same_policy(const VmRecord& member, const VmRecord& wanted) {
  return member.network.policy == wanted.network.policy && limits_of(member) == limits_of(wanted);
}

// Than ours, because the job that filled the pool had those.
bool has_tighter_limits(const VmRecord& member) {
  return member.supervisor && has_tighter_limits_than_ours(member.supervisor->pid);
}

void take_from(const store::Store& store, const Pool& pool, const Digest& key, std::vector<VmRecord>& records,
               NewVms& vms) {
  const std::vector<VmId> ready = list_ready_markers(store, pool.ref);
  bool needs_refill = ready.empty();
  // A member that is taken asks for its own successor. These are the other gaps.
  const ScopeExit refill([&] {
    if (needs_refill) refill_in_background(store, pool.ref);
  });
  for (const VmId& id : ready) {
    if (records.empty()) return;
    const auto member = VmFolder(store, id).observe();
    if (!member || member->state != VmState::kRunning || !is_ready_for(store, pool.ref, id, key)) {
      // Another key may mean that the settings or the installation have changed. The refill finds out.
      needs_refill = true;
    } else if (has_tighter_limits(*member)) {
      // The refill removes a member that is not on offer.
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

std::optional<Pool> find_pool(const store::Store& store, const std::string& ref) {
  const Path file = pool_folder(store, ref) / "pool.json";
  const auto text = read_file_if_exists(file);
  if (!text) return std::nullopt;
  const Json json = parse_json(*text, file.native());
  return decoding(file.native(), [&] {
    const auto variables = optional_field<std::string>(json, "variables");
    return Pool{ref, json.at("size"), decode_options(json.at("options")),
                variables ? std::optional(Environment::decode(*variables)) : std::nullopt};
  });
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
  Json json{{"size", pool.size}, {"options", encode_options(pool.options)}};
  if (pool.variables) json["variables"] = pool.variables->encode();
  write_file_atomically(pool_folder(store, pool.ref) / "pool.json", dump_json(json, 2) + "\n");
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
  record.lifetime = {};
  // These matter only until the guest runs, or are renewed when it is taken.
  plan.timeout = {};
  plan.access = {};
  const bool is_online = record.network.mode != net::Mode::kNone;
  if (!is_online) plan.uplink.reset();
  // A guest's packets leave through the network namespace of the process that started it.
  std::error_code unused;
  const Path network = is_online ? std::filesystem::read_symlink("/proc/self/ns/net", unused) : Path();
  return sha256(dump_json(Json::array({record, plan, ::geteuid(), vmm::may_change_user(),
                                       is_online && net::may_use_veth(), network.native()})));
}

std::vector<VmId> list_ready_markers(const store::Store& store, const std::string& ref) {
  std::vector<VmId> members;
  for (const std::string& name : list_directory(ready_folder(store, ref))) {
    if (auto id = VmId::parse(name)) members.push_back(std::move(*id));
  }
  return members;
}

void add_ready_marker(const store::Store& store, const std::string& ref, const VmId& member, const Digest& key) {
  make_directories(ready_folder(store, ref));
  write_file_atomically(ready_folder(store, ref) / member.text(), key.hex(), Durability::kCrash);
}

bool is_ready_for(const store::Store& store, const std::string& ref, const VmId& member,
                    const Digest& key) {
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
