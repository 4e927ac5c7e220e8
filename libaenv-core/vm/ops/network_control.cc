#include "vm/ops/network_control.h"

#include "net/denials.h"
#include "net/helper.h"
#include "net/reach.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

// A VM that was killed while it started has not recorded its uplink yet, and may have one.
bool may_have_veth(const VmRecord& record) {
  const auto uplink = record.runtime.find("network_uplink");
  return record.network.mode != net::Mode::kNone && record.supervisor &&
         (uplink == record.runtime.end() || uplink->second == to_string(net::Uplink::kVeth));
}

void check_takes_effect(const store::Store& store, const VmId& id, const PolicyChange& change) {
  const net::Rules& rules = change.add.allow;
  if (rules.empty()) return;
  VmRecord record = load_vm(store, id);
  if (has_ended(record)) throw not_running(record);
  if (!has_network(record)) {
    fail(ErrorCode::kUsage, "allowing {} needs a network, and VM {} has none; fork it with --net nat",
         rules.front().text(), record.label());
  }
  apply(change, record);
  net::check_rules_take_effect(rules, record.network.policy, limits_of(record));
}

}  // namespace

void change_policy(const store::Store& store, const VmId& id, const PolicyChange& change) {
  check_takes_effect(store, id, change);
  ask_or_change_record(store, id, ChangePolicy{change}, [&](VmRecord& record) { apply(change, record); });
}

bool has_network(const VmRecord& record) {
  return record.state == VmState::kRunning ? record.online : record.network.mode != net::Mode::kNone;
}

std::vector<net::Policy> limits_of(const VmRecord& record) {
  return limits_of(record.checkpoint, record.network);
}

Path denial_log(const VmFolder& folder) { return folder.path() / "denials.log"; }

std::vector<std::string> take_denials(const store::Store& store, const VmId& id) {
  // Any change, even an empty one, has the supervisor bring the log up to date.
  if (load_vm(store, id).online) change_policy(store, id, {});
  return net::take_denials(denial_log(VmFolder(store, id)));
}

void clear_networks(const std::vector<VmRecord>& records, Progress& progress) try {
  std::vector<std::string> veths;
  for (const VmRecord& record : records) {
    if (may_have_veth(record)) veths.push_back(net::veth_name(record.id.text()));
  }
  if (!veths.empty() && net::may_use_veth()) net::remove_veths(veths);
} catch (const Error& error) {
  progress.warn(fmt::format("rules may be left in the host's firewall: {}", error.what()));
}

void warn_if_offline(const store::Store& store, const std::vector<VmId>& ids, Progress& progress) {
  for (const VmId& id : ids) {
    auto record = VmFolder(store, id).read();
    // VMs that start together have the same mode, so the other VMs need not be checked.
    if (record && record->network.mode != net::Mode::kAuto) return;
    if (!record || !record->runtime.contains(kNetworkFailureFact)) continue;
    return progress.warn(
        fmt::format("the guest has no network, because {}; to do without one quietly, use --net none",
                    record->runtime[kNetworkFailureFact]));
  }
}

}  // namespace aenv::vm
