#pragma once

#include "cli/command.h"
#include "cluster/etcd.h"

namespace aenv::cli {

std::vector<Option> etcd_options();
// Returns nullopt if neither --etcd nor the setting `etcd` is given.
std::optional<cluster::EtcdOptions> parse_etcd_options(const Args& args);
// Throws kUsage if anyone on the network could read the etcd's data. Call this before any other use of etcd.
void check_etcd_protected(const cluster::EtcdOptions& options);

}  // namespace aenv::cli
