#include "server/gateway/members.h"

#include "cluster/volumes.h"

namespace aenv::gateway {

std::shared_ptr<const cluster::Members> some_members(const Gateway& gateway) {
  auto members = gateway.view.members();
  if (members->empty())
    fail(ErrorCode::kUnavailable, "the cluster has no node; start `aenv-api --etcd URL` on some hosts");
  return members;
}

std::shared_ptr<const cluster::Member> named_member(const cluster::Members& members,
                                                    const std::string& word) {
  auto member = cluster::find_member(members, cluster::NodeName::parse(word).value_or(cluster::NodeName()));
  if (!member) fail(ErrorCode::kNotFound, "no node '{}' is a member; GET /nodes lists them", word);
  return member;
}

std::shared_ptr<const cluster::Member> node_of_volume(Gateway& gateway, const std::string& name) {
  const auto node = cluster::find_volume(gateway.etcd, name);
  if (!node) fail(ErrorCode::kNotFound, "no volume '{}'", name);
  auto member = gateway.view.member(*node);
  if (!member)
    fail(ErrorCode::kUnavailable, "the volume '{}' is on node {}, which has gone", name, node->text());
  return member;
}

std::shared_ptr<const cluster::Member> node_of_vm(Gateway& gateway, const std::string& id) {
  const auto parsed = vm::VmId::parse(id);
  const auto binding = parsed ? gateway.bindings.find(*parsed) : std::nullopt;
  if (!binding) throw vm::no_such_vm(id);
  const cluster::NodeName node = Owner::of(*binding).node;
  auto member = gateway.view.member(node);
  if (!member) fail(ErrorCode::kUnavailable, "VM {} is on node {}, which has gone", id, node.text());
  return member;
}

}  // namespace aenv::gateway
