#pragma once

#include <set>

#include "cluster/member.h"

// etcd's record of which node has each volume. A volume stays on the node that made it.
namespace aenv::cluster {

std::optional<NodeName> find_volume(Etcd& etcd, const std::string& name);
std::set<NodeName> nodes_with_volumes(Etcd& etcd);
// Returns false if another node has a volume of that name.
bool claim_volume(Etcd& etcd, const std::string& name, const NodeName& node);
void release_volume(Etcd& etcd, const std::string& name, const NodeName& node);
void release_volumes(Etcd& etcd, const NodeName& node);

}  // namespace aenv::cluster
