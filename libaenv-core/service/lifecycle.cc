#include "service/lifecycle.h"

#include "service/admission.h"
#include "cluster/etcd_ownership.h"
#include "cluster/migration_record.h"
#include "base/id_prefix.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/text.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/removal.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kPeerTimeout{5};

// Waits out a move, and drops our copy of what has moved.
void make_sure(Node& node, const vm::VmId& id) {
  if (!node.cluster || (!node.cluster->turns.is_taken(id) && !is_fenced(node, id))) return;
  const Turn turn(node.cluster->turns, id);
  if (is_fenced(node, id)) own_binding(node, turn);
}

// It may have moved while we waited for its turn.
[[noreturn]] void no_longer_here(const vm::VmId& id) {
  throw NotHere(404, fmt::format("VM {} has been removed", id.text()));
}

void check_still_here(const Node& node, const vm::VmId& id) {
  if (!path_exists(vm::VmFolder(node.store, id).path())) no_longer_here(id);
}

vm::VmRecord load_still_here(const Node& node, const vm::VmId& id) {
  auto vm = vm::VmFolder(node.store, id).observe();
  if (!vm) no_longer_here(id);
  return std::move(*vm);
}

// A binding outlives its VM until its node notices, which a node that has crashed does not.
bool has_ended(Node& node, const vm::VmId& id, const cluster::Binding& binding) {
  Cluster& cluster = *node.cluster;
  if (binding.stored) return false;
  if (binding.node == cluster.name()) return !path_exists(vm::VmFolder(node.store, id).path());
  const auto member = cluster::find_member(*cluster.directory.members({}), binding.node);
  try {
    if (!member) refuse(503, "it has gone");
    cluster.directory.clients().call(*member, "GET", "/cluster/sandboxes/" + id.text(), {},
                                 Deadline::after(kPeerTimeout));
    return false;
  } catch (const HttpError& error) {
    if (error.status() == 404) return true;
    refuse(503, "sandbox {} has this name or Idempotency-Key, but node {} cannot say how it is: {}",
           id.text(), binding.node.text(), error.what());
  }
}

// Its node, even if that is this one, gets word to drop it.
void displace(Cluster& cluster, const vm::VmId& id, const cluster::Binding& binding) {
  cluster.bindings.remove(id, binding, {});
  if (binding.node == cluster.name()) cluster.in_doubt = true;
}

std::vector<Sandbox> stored_elsewhere(Node& node, const Exchange& exchange) {
  std::vector<Sandbox> sandboxes;
  if (!node.cluster || !exchange.stream().is_mutual()) return sandboxes;
  const std::string names = exchange.header(cluster::kAlsoForHeader).value_or("");
  for (const std::string_view word : split(names, ',')) {
    const auto name = cluster::NodeName::parse(word);
    if (!name) continue;
    for (const std::string& text : node.cluster->bindings.migration_records(*name))
      sandboxes.push_back(MigrationRecord::decode(text).sandbox);
  }
  std::erase_if(sandboxes, [](const Sandbox& stored) { return vm::is_overdue(stored.vm); });
  return sandboxes;
}

std::vector<vm::VmRecord> list_vms_here(Node& node) {
  std::vector<vm::VmRecord> vms = vm::list_vms(node.store);
  if (!node.cluster || !node.cluster->joined) return vms;
  try {
    auto holdings = node.cluster->bindings.holdings(node.cluster->name());
    std::erase_if(vms, [&](const vm::VmRecord& vm) { return holdings[vm.id].gone; });
  } catch (const cluster::EtcdAway&) {
    // Little can have moved meanwhile.
  }
  return vms;
}

}  // namespace

std::optional<vm::VmId> find_vm(Node& node, const std::string& word) {
  if (!node.cluster) return vm::try_resolve_vm(node.store, word);
  std::set<vm::VmId> meanings;
  const auto named = node.cluster->bindings.find_name(word);
  if (named) meanings.insert(*named);
  if (const std::string digits = to_lower(word); may_be_id_prefix(digits)) {
    for (const vm::VmId& id : node.cluster->bindings.find_prefix(digits)) meanings.insert(id);
  }
  if (meanings.size() > 1) {
    fail(ErrorKind::kUsage, "'{}' is ambiguous: {}, {}; give more of the ID", word, meanings.begin()->text(),
         meanings.rbegin()->text());
  }
  return meanings.empty() ? std::nullopt : std::optional(*meanings.begin());
}

vm::VmRecord load_own_vm(Node& node, std::string_view id) {
  const auto parsed = vm::VmId::parse(id);
  if (parsed) make_sure(node, *parsed);
  auto vm = parsed ? vm::VmFolder(node.store, *parsed).observe() : std::nullopt;
  if (!vm || !vm->pool.empty()) throw NotHere(404, fmt::format("no sandbox '{}'", id));
  return std::move(*vm);
}

std::optional<Sandbox> find_own_sandbox(Node& node, std::string_view id) {
  if (const auto parsed = vm::VmId::parse(id)) make_sure(node, *parsed);
  return find_sandbox(node.store, id);
}

Sandbox load_sandbox(Node& node, Exchange& exchange, std::string_view id) {
  auto sandbox = find_own_sandbox(node, id);
  if (!sandbox) throw NotHere(404, fmt::format("no sandbox '{}' is running or paused", id));
  exchange.notes.sandbox = id;
  return std::move(*sandbox);
}

std::vector<vm::VmRecord> list_own_vms(Node& node, const Exchange& exchange) {
  std::vector<vm::VmRecord> vms = list_vms_here(node);
  for (Sandbox& sandbox : stored_elsewhere(node, exchange)) vms.push_back(std::move(sandbox.vm));
  return vms;
}

std::vector<Sandbox> list_sandboxes(Node& node, const Exchange& exchange) {
  std::vector<Sandbox> sandboxes = stored_elsewhere(node, exchange);
  for (vm::VmRecord& vm : list_vms_here(node)) {
    try {
      if (auto sandbox = as_sandbox(node.store, std::move(vm))) sandboxes.push_back(std::move(*sandbox));
    } catch (const Error& error) {
      node.log.warn(error.what());
    }
  }
  return sandboxes;
}

RequestKey RequestKey::of(const Exchange& exchange) {
  const auto key = exchange.header("Idempotency-Key");
  if (!key) return {};
  const auto attempt =
      exchange.stream().is_mutual() ? exchange.header(cluster::kAttemptHeader) : std::nullopt;
  return {sha256(*key).hex(), parse_unsigned(attempt.value_or("")).value_or(0)};
}

std::optional<vm::VmId> find_earlier(Node& node, const RequestKey& key) {
  // What a gateway has given up on is replaced instead.
  if (!node.cluster || key.hash.empty() || key.attempt != 0) return std::nullopt;
  const auto earlier = node.cluster->bindings.find_request(key.hash);
  const auto binding = earlier ? node.cluster->bindings.find(*earlier) : std::nullopt;
  return binding && !has_ended(node, *earlier, *binding) ? earlier : std::nullopt;
}

std::optional<vm::VmId> enrol(Node& node, const std::vector<vm::VmId>& ids, const RequestKey& key) {
  constexpr int kMaxTries = 8;
  if (!node.cluster) return std::nullopt;
  Cluster& cluster = *node.cluster;
  for (const vm::VmId& id : ids) {
    const cluster::Binding binding{.node = cluster.name(),
                                   .name = vm::load_vm(node.store, id).name,
                                   .request = ids.size() == 1 ? key.hash : "",
                                   .attempt = key.attempt};
    cluster.note_bound(id, true);
    for (int tries = 1; !node.metrics.stage("bind", [&] { return cluster.bindings.add(id, binding); });
         ++tries) {
      if (tries == kMaxTries) refuse(409, "other requests keep making the same sandbox");
      auto rival = cluster.bindings.find_request(binding.request);
      const auto other = rival ? rival : cluster.bindings.find_name(binding.name);
      const auto theirs = other ? cluster.bindings.find(*other) : std::nullopt;
      if (!theirs) continue;
      if ((rival && theirs->attempt < key.attempt) || has_ended(node, *other, *theirs)) {
        displace(cluster, *other, *theirs);
      } else if (rival) {
        return rival;
      } else {
        refuse(409, "VM {} is already named '{}'; remove it, or choose another name", other->text(),
               binding.name);
      }
    }
  }
  return std::nullopt;
}

void pause_sandbox(Node& node, const vm::VmId& id) {
  std::optional<Turn> turn;
  if (node.cluster) turn.emplace(node.cluster->turns, id);
  const vm::VmRecord vm = load_still_here(node, id);
  node.metrics.stage("pause", [&] { vm::pause_vm(node.store, id); });
  if (!can_move(node, vm)) return;
  try {
    // By this, reconciliation knows to finish the job.
    if (const vm::VmFolder folder(node.store, id); !path_exists(profile_file(folder)))
      write_profile(folder, read_profile(node.store, vm), Durability::kPowerCut);
    if (!store_sandbox(node, *turn)) refuse(503, "a command has resumed it");
  } catch (const NotHere&) {
    throw;
  } catch (const Error& error) {
    // Never a 409, which the SDKs take for success.
    refuse(503, "sandbox {} is paused on its node, but not yet stored: {}; pause it again", id.text(),
           error.what());
  }
}

void refresh_stored(Node& node, const vm::VmId& id) {
  if (!node.cluster) return;
  const Turn turn(node.cluster->turns, id);
  if (is_fenced(node, id)) store_sandbox(node, turn);
}

void resume_sandbox(Node& node, const vm::VmId& id, std::optional<Milliseconds> ttl) {
  check_still_here(node, id);
  const FileLock lock = lock_sandbox(node.store, id);
  std::optional<Turn> turn;
  if (node.cluster) turn.emplace(node.cluster->turns, id);
  const vm::VmRecord vm = load_still_here(node, id);
  if (vm.state == vm::VmState::kRunning) return;
  const auto ticket = admit(node, 1, vm.checkpoint.machine.memory_bytes);
  if (turn) claim_sandbox(node, *turn);
  if (ttl) vm::change_lifetime(node.store, id, {.ttl = ttl});
  node.metrics.stage("resume", [&] { vm::resume_vm(node.store, node.settings, id, node.log); });
}

void wake_if_stored(Node& node, const vm::VmRecord& vm) {
  if (node.cluster && vm::is_asleep(vm) && is_fenced(node, vm.id)) resume_sandbox(node, vm.id);
}

void remove_sandbox(Node& node, const vm::VmId& id, Progress& progress) {
  const auto remove = [&] {
    node.metrics.stage("remove", [&] { vm::remove_vms(node.store, {id}, progress); });
  };
  if (!node.cluster) return remove();
  const Turn turn(node.cluster->turns, id);
  check_still_here(node, id);
  // One that is stored would live on without our copy, and may be on its way to another node.
  if (is_fenced(node, id)) {
    unbind_sandbox(node, turn);
    return node.metrics.stage("remove", [&] { drop_copy(node, turn); });
  }
  remove();
  try {
    if (node.cluster->joined) unbind_sandbox(node, turn);
  } catch (const cluster::EtcdAway&) {
    // Reconciliation sees to it.
  }
}

}  // namespace aenv::server
