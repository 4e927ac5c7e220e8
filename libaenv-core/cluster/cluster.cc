#include "cluster/cluster.h"

#include "server/common/credentials.h"
#include "base/text.h"
#include "base/typed_text.h"

namespace aenv::server {
namespace {

FileLock become_sole_member(const store::Store& store) {
  auto lock = FileLock::try_acquire(store.run() / "member.lock", LockMode::kExclusive);
  if (!lock) fail(ErrorKind::kRetry, "another aenv-api has made {} a member already", store.root().native());
  return std::move(*lock);
}

cluster::NodeName find_name(const store::Store& store) {
  const Path file = api_folder(store) / "node";
  if (!path_exists(file)) write_file_atomically(file, cluster::NodeName::invent().text() + "\n");
  const auto name =
      cluster::NodeName::parse(to_lower(trim(decode_typed_text(read_file(file), file.native()))));
  if (!name)
    fail(ErrorKind::kDamaged, "{} must hold a name of up to 63 letters, digits, '-', '_' and '.'",
         file.native());
  return *name;
}

}  // namespace

Cluster::Cluster(const store::Store& store, const cluster::EtcdOptions& options,
             std::optional<cluster::ClusterRepository> repository, Progress& log)
    : sole_member(become_sole_member(store)),
      etcd(options),
      secret(find_secret(store, etcd, log)),
      directory(etcd, secret, find_name(store)),
      repository(std::move(repository)) {}

const cluster::ClusterRepository& Cluster::require_repository() const {
  if (!repository)
    http::refuse(400, "node {} has no --repository, through which to move sandboxes", name().text());
  return *repository;
}

void Cluster::note_bound(const vm::VmId& id, bool is_bound) {
  const std::lock_guard lock(bound.mutex);
  if (is_bound) {
    bound.ids.insert(id);
  } else {
    bound.ids.erase(id);
  }
}

bool Cluster::was_bound(const vm::VmId& id) {
  const std::lock_guard lock(bound.mutex);
  return bound.ids.contains(id);
}

}  // namespace aenv::server
