#include "cluster/cluster.h"

#include "base/text.h"
#include "base/typed_text.h"

namespace aenv::cluster {
namespace {

FileLock become_sole_member(const store::Store& store) {
  auto lock = FileLock::try_acquire(store.run() / "member.lock", LockMode::kExclusive);
  if (!lock) fail(ErrorCode::kRetry, "another aenv-api has made {} a member already", store.root().native());
  return std::move(*lock);
}

NodeName find_node_name(const store::Store& store) {
  const Path file = store.api() / "node";
  if (!path_exists(file)) write_file_atomically(file, NodeName::invent().text() + "\n");
  const auto name = NodeName::parse(to_lower(trim(decode_typed_text(read_file(file), file.native()))));
  if (!name)
    fail(ErrorCode::kDamaged, "{} must hold a name of up to 63 letters, digits, '-', '_' and '.'",
         file.native());
  return *name;
}

}  // namespace

Cluster::Cluster(store::Store state, ClusterOptions options, service::Metrics& server_metrics,
                 http::Log& server_log)
    : store(std::move(state)),
      metrics(server_metrics),
      log(server_log),
      member_lock(become_sole_member(store)),
      etcd(std::move(options.etcd)),
      secret(Secret::find(store, etcd, log)),
      directory(etcd, secret, find_node_name(store)),
      repository(std::move(options.repository)) {
  if (repository) catalog.emplace(store, etcd, *repository, log);
}

const ClusterRepository& Cluster::require_repository() const {
  if (!repository)
    fail(ErrorCode::kUsage, "node {} has no --repository, through which to move sandboxes", name().text());
  return *repository;
}

}  // namespace aenv::cluster
