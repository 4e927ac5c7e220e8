#include "vm/model/policy_change.h"

namespace aenv::vm {

void apply(const PolicyChange& change, VmRecord& record) {
  net::Policy policy = change.replace.value_or(record.network.policy);
  const bool had_allow_list = !policy.allow.empty();
  for (const net::Rule& rule : change.remove) {
    if (std::erase(policy.allow, rule) + std::erase(policy.deny, rule) == 0)
      fail(ErrorCode::kNotFound, "VM {} has no rule '{}' of its own", record.label(), rule.text());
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

void serialize(Codec& codec, PolicyChange& change) {
  codec.required("drop_limits", change.drop_limits);
  codec.optional("limit", change.limit);
  codec.optional("replace", change.replace);
  codec.required("remove", change.remove);
  codec.required("add", change.add);
}

}  // namespace aenv::vm
