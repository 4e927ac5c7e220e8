#pragma once

#include "cli/command.h"
#include "cluster/etcd.h"

namespace aenv::cli {

std::vector<Option> etcd_options();
// Empty if no etcd is given.
std::optional<cluster::EtcdOptions> parse_etcd_options(const Args& args);
// Call this before anything else uses etcd. An etcd that strangers could read is kUsage.
void check_etcd_protected(const cluster::EtcdOptions& options);

}  // namespace aenv::cli
