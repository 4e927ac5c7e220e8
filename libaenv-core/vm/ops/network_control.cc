#include "vm/ops/network_control.h"

#include "base/json.h"
#include "net/denials.h"
#include "net/helper.h"
#include "net/reach.h"
#include "vm/ops/lifecycle.h"

namespace aenv::vm {
namespace {

// A VM that was killed while it started has not said yet.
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
    fail(ErrorKind::kUsage, "allowing {} needs a network, and VM {} has none; fork it with --net nat",
         rules.front().text(), record.label());
  }
  apply(change, record);
  net::check_rules_take_effect(rules, record.network.policy, limits_of(record));
}

}  // namespace

void apply(const PolicyChange& change, VmRecord& record) {
  net::Policy policy = change.replace.value_or(record.network.policy);
  const bool had_allow_list = !policy.allow.empty();
  for (const net::Rule& rule : change.remove) {
    if (std::erase(policy.allow, rule) + std::erase(policy.deny, rule) == 0)
      fail(ErrorKind::kNotFound, "VM {} has no rule '{}' of its own", record.label(), rule.text());
  }
  for (const net::Rule& rule : change.add.allow) std::erase(policy.deny, rule);
  for (const net::Rule& rule : change.add.deny) std::erase(policy.allow, rule);
  if (denies_all(change.add)) policy.allow.clear();
  net::add_rules(policy.allow, change.add.allow);
  net::add_rules(policy.deny, change.add.deny);
  if (had_allow_list && policy.allow.empty()) net::add_rules(policy.deny, {{.kind = net::Rule::Kind::kAll}});
  policy.check();
  record.network.policy = std::move(policy);
  if (change.drop_limits) record.checkpoint.network_limits.clear();
  record.network.limit = change.limit.value_or(change.drop_limits ? net::Policy() : record.network.limit);
}

void change_policy(const store::Store& store, const VmId& id, const PolicyChange& change) {
  check_takes_effect(store, id, change);
  Json unused;
  auto held = ask_or_hold(store, id, {{"do", "policy"}, {"change", change}}, LockMode::kExclusive, unused);
  if (!held) return;
  apply(change, held->record);
  VmFolder(store, id).write(held->record, Durability::kPowerCut);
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

net::Uplink uplink_from(const store::Settings& settings) {
  const auto setting = settings.find("net-uplink");
  return setting ? setting->as(net::parse_uplink) : net::Uplink::kAuto;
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

void to_json(Json& json, const PolicyChange& change) {
  json = {{"drop_limits", change.drop_limits}, {"remove", to_words(change.remove)}, {"add", change.add}};
  if (change.limit) json["limit"] = *change.limit;
  if (change.replace) json["replace"] = *change.replace;
}

void from_json(const Json& json, PolicyChange& change) {
  change = {json.at("drop_limits"), optional_field<net::Policy>(json, "limit"),
            optional_field<net::Policy>(json, "replace"), net::parse_rules(json.at("remove")),
            json.at("add")};
}

}  // namespace aenv::vm
