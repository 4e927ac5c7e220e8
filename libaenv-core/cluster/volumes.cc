#include "cluster/volumes.h"

namespace aenv::cluster {
namespace {

std::string key_of(const std::string& name) { return "volumes/" + name; }

}  // namespace

std::optional<NodeName> find_volume(Etcd& etcd, const std::string& name) {
  const auto pair = etcd.get(key_of(name));
  return pair ? NodeName::parse(pair->value) : std::nullopt;
}

std::set<NodeName> nodes_with_volumes(Etcd& etcd) {
  std::set<NodeName> nodes;
  for (const KeyValue& pair : etcd.list(key_of("")).pairs) {
    if (const auto node = NodeName::parse(pair.value)) nodes.insert(*node);
  }
  return nodes;
}

bool claim_volume(Etcd& etcd, const std::string& name, const NodeName& node) {
  return etcd.settle(key_of(name), node.text()) == node.text();
}

void release_volume(Etcd& etcd, const std::string& name, const NodeName& node) {
  if (const auto pair = etcd.get(key_of(name)); pair && pair->value == node.text())
    etcd.commit(Transaction().expect(pair->key, pair->modified).remove(pair->key));
}

void release_volumes(Etcd& etcd, const NodeName& node) {
  for (const KeyValue& pair : etcd.list(key_of("")).pairs) {
    if (pair.value == node.text())
      etcd.commit(Transaction().expect(pair.key, pair.modified).remove(pair.key));
  }
}

}  // namespace aenv::cluster
