#include "sandbox/pool_record.h"

#include "base/json.h"
#include "base/shared_process.h"
#include "base/text.h"

namespace aenv::sandbox {
namespace {

Path pools_folder(const store::Store& store) { return store.root() / "pools"; }

Path pool_folder(const store::Store& store, const std::string& ref) {
  return pools_folder(store) / store::name_to_file_name(ref);
}

Path offers_folder(const store::Store& store, const std::string& ref) {
  return pool_folder(store, ref) / "ready";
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

bool fits(const VmRecord& member, const VmRecord& wanted) {
  const auto traits = [](const VmRecord& vm) {
    const store::Machine& machine = vm.checkpoint.machine;
    return std::tie(machine.cpus, machine.memory_bytes, machine.vmm, machine.accel, machine.kernel_version,
                    vm.limits.iops, vm.limits.bytes_per_second, vm.network.mode, vm.network.policy,
                    vm.network.limit, vm.checkpoint.network_limits);
  };
  return traits(member) == traits(wanted);
}

// Than ours, because the job that filled the pool had those.
bool has_tighter_limits(const VmRecord& member) {
  return member.supervisor && has_tighter_limits_than_ours(member.supervisor->pid);
}

void take_from(const store::Store& store, const Pool& pool, std::vector<VmRecord>& records, NewVms& vms) {
  const std::vector<VmId> offers = list_offers(store, pool.ref);
  bool needs_refill = offers.empty();
  // A member that is taken asks for its own successor. These are the other gaps.
  const ScopeExit refill([&] {
    if (needs_refill) refill_in_background(store, pool.ref);
  });
  for (const VmId& id : offers) {
    if (records.empty()) return;
    const auto member = VmFolder(store, id).observe();
    if (!member || member->state != VmState::kRunning || member->source != records.front().source) {
      needs_refill = true;
    } else if (has_tighter_limits(*member)) {
      // The refill removes a member that is not on offer.
      withdraw_offer(store, pool.ref, id);
      needs_refill = true;
    } else if (fits(*member, records.front()) && withdraw_offer(store, pool.ref, id)) {
      const bool needed = std::exchange(needs_refill, true);
      // An error, such as a name that is taken, leaves the member waiting.
      ScopeExit put_back([&] { add_offer(store, pool.ref, id); });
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
    return Pool{ref, json.at("size"), decode_options(json.at("options"))};
  });
}

std::vector<Pool> list_pools(const store::Store& store) {
  std::vector<Pool> pools;
  for (const std::string& name : list_directory(pools_folder(store))) {
    if (auto pool = find_pool(store, percent_decode(name))) pools.push_back(std::move(*pool));
  }
  return pools;
}

void write_pool(const store::Store& store, const Pool& pool) {
  make_directories(pool_folder(store, pool.ref), 0700);
  const Json json{{"size", pool.size}, {"options", encode_options(pool.options)}};
  write_file_atomically(pool_folder(store, pool.ref) / "pool.json", dump_json(json, 2) + "\n");
}

void discard_pool(const store::Store& store, const std::string& ref) { remove_tree(pool_folder(store, ref)); }

bool start_alike(const Pool& first, const Pool& second) {
  return encode_options(first.options) == encode_options(second.options);
}

std::optional<store::RecordId> source_of(const store::Store& store, const Pool& pool) {
  const auto id = Digest::from_hex(pool.ref);
  if (!id) return store::find_name(store, pool.ref);
  return store::find_record_file(store, *id) ? id : std::nullopt;
}

std::vector<VmId> list_offers(const store::Store& store, const std::string& ref) {
  std::vector<VmId> members;
  for (const std::string& name : list_directory(offers_folder(store, ref))) {
    if (auto id = VmId::parse(name)) members.push_back(std::move(*id));
  }
  return members;
}

void add_offer(const store::Store& store, const std::string& ref, const VmId& member) {
  make_directories(offers_folder(store, ref));
  open_file(offers_folder(store, ref) / member.text(), O_WRONLY | O_CREAT);
}

bool withdraw_offer(const store::Store& store, const std::string& ref, const VmId& member) {
  return ::unlink((offers_folder(store, ref) / member.text()).c_str()) == 0;
}

void refill_in_background(const store::Store& store, const std::string& ref) {
  spawn_shared(with_own_path(
      {.program = companion("aenv-vm"), .arguments = {"pool", "--state-dir", store.root(), ref}}));
}

std::vector<VmRecord> take_from_pools(const store::Store& store, std::vector<VmRecord> records, NewVms& vms) {
  for (const Pool& pool : list_pools(store)) {
    if (!records.empty() && source_of(store, pool) == records.front().source)
      take_from(store, pool, records, vms);
  }
  return records;
}

}  // namespace aenv::sandbox
