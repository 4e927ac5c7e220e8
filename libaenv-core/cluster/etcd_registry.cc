// The part of EtcdOwnership that keeps names, idempotency keys and volumes unique in the cluster.

#include "base/id_prefix.h"
#include "base/text.h"
#include "cluster/cluster.h"
#include "cluster/volumes.h"

namespace aenv::cluster {
namespace {

constexpr std::chrono::seconds kLivenessTimeout{5};
constexpr int kMaxBindTries = 8;

}  // namespace

std::optional<vm::VmId> EtcdOwnership::find(const std::string& word) {
  std::set<vm::VmId> meanings;
  if (const auto named = cluster_.bindings.find_name(word)) meanings.insert(*named);
  if (const std::string digits = to_lower(word); may_be_id_prefix(digits)) {
    for (const vm::VmId& id : cluster_.bindings.find_prefix(digits)) meanings.insert(id);
  }
  if (meanings.size() > 1) {
    fail(ErrorCode::kUsage, "'{}' is ambiguous: {}, {}; give more of the ID", word, meanings.begin()->text(),
         meanings.rbegin()->text());
  }
  return meanings.empty() ? std::nullopt : std::optional(*meanings.begin());
}

// A binding outlives its VM until the VM's node notices that the VM has ended, and a node that has crashed
// never notices. The binding alone proves nothing, so this asks the VM's node.
bool EtcdOwnership::has_ended(const vm::VmId& id, const Binding& binding) {
  if (binding.stored) return false;
  if (binding.node == cluster_.name()) return !path_exists(folder_of(id).path());
  const auto member = find_member(*cluster_.directory.members({}), binding.node);
  try {
    if (!member) fail(ErrorCode::kUnavailable, "it has gone");
    cluster_.directory.clients().call(*member, "GET", "/cluster/sandboxes/" + id.text(), {},
                                      Deadline::after(kLivenessTimeout));
    return false;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) return true;
    fail(ErrorCode::kUnavailable,
         "sandbox {} has this name or Idempotency-Key, but node {} cannot say how it is: {}", id.text(),
         binding.node.text(), error.what());
  }
}

// In a cluster a reservation holds no lock. Attempts on two nodes may both start a VM, and `add` then lets
// only one of them win.
std::unique_ptr<service::Reservation> EtcdOwnership::reserve(const service::RequestKey& key) {
  auto reservation = std::make_unique<service::Reservation>();
  if (key.hash.empty() || key.attempt != 0) return reservation;
  const auto earlier = cluster_.bindings.find_request(key.hash);
  const auto binding = earlier ? cluster_.bindings.find(*earlier) : std::nullopt;
  if (binding && !has_ended(*earlier, *binding)) reservation->earlier = earlier;
  return reservation;
}

std::optional<vm::VmId> EtcdOwnership::add(const std::vector<vm::VmId>& ids, const service::RequestKey& key) {
  Bindings& bindings = cluster_.bindings;
  for (const vm::VmId& id : ids) {
    const Binding binding{.node = cluster_.name(),
                          .name = vm::load_vm(cluster_.store, id).name,
                          .request = key.hash,
                          .attempt = key.attempt};
    note_seen_here(id, true);
    for (int tries = 1; !cluster_.metrics.stage("bind", [&] { return bindings.add(id, binding); }); ++tries) {
      if (tries == kMaxBindTries) fail(ErrorCode::kConflict, "other requests keep making the same sandbox");
      auto same_request = bindings.find_request(binding.request);
      const auto other = same_request ? same_request : bindings.find_name(binding.name);
      const auto theirs = other ? bindings.find(*other) : std::nullopt;
      if (!theirs) continue;
      if ((same_request && theirs->attempt < key.attempt) || has_ended(*other, *theirs)) {
        // Removing the other VM's binding makes that VM kReleased on its node, which may be this node.
        bindings.remove(*other, *theirs, {});
        if (theirs->node == cluster_.name()) cluster_.in_doubt = true;
      } else if (same_request) {
        return same_request;
      } else {
        fail(ErrorCode::kConflict, "VM {} is already named '{}'; remove it, or choose another name",
             other->text(), binding.name);
      }
    }
  }
  return std::nullopt;
}

bool EtcdOwnership::claim_volume(const std::string& name) {
  return cluster::claim_volume(cluster_.etcd, name, cluster_.name());
}

void EtcdOwnership::release_volume(const std::string& name) {
  cluster::release_volume(cluster_.etcd, name, cluster_.name());
}

}  // namespace aenv::cluster
