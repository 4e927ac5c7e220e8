#include "cluster/hand_off.h"

#include "base/parallel.h"
#include "cluster/member_messages.h"
#include "cluster/migration_record.h"
#include "vm/ops/snapshot.h"

namespace aenv::cluster {

void hand_off(Cluster& cluster, const Requirements& needs,
              const std::function<void(const Member&, uint64_t attempt)>& ask) {
  Error failure(ErrorCode::kOverloaded, "no other node can run it");
  uint64_t count = 0;
  for (const auto& member : cluster.placement.rank(*cluster.directory.members(Milliseconds(500)), needs)) {
    if (cluster.draining && member->name == cluster.name()) continue;
    Placement::Attempt attempt(cluster.placement, member->name, needs.memory_bytes);
    try {
      ask(*member, ++count);
      return attempt.succeed();
    } catch (const Error& error) {
      attempt.blame_node();
      failure = error;
    }
  }
  throw Error(failure);
}

std::vector<vm::VmId> fork_elsewhere(Cluster& cluster, const vm::VmRecord& parent, uint32_t count,
                                     const vm::LifetimeChange& lifetime) {
  const ClusterRepository& repository = cluster.require_repository();
  if (const auto reason = repository.why_cannot_leave(parent))
    fail(ErrorCode::kOverloaded, "this node has no room for the forks of {}, and {}", parent.label(),
         *reason);
  NodeClients& clients = cluster.directory.clients();
  store::Workspace workspace(cluster.store);
  const store::RecordId snapshot =
      vm::create_snapshot(workspace, parent.id, {.purpose = "a fork on other nodes"}, cluster.log).id;
  const Requirements needs = Requirements::of(store::resolve(cluster.store, snapshot.hex()).record);

  const std::string tag = ClusterRepository::new_fork_tag();
  cluster.garbage().add(tag, GarbageEntry::for_push());
  ScopeExit drop_tag([&] {
    cluster.garbage().add(tag, {});
    cluster.garbage().try_remove(tag, cluster.log);
  });
  const Digest manifest = repository.push(cluster.store, snapshot, tag);
  const std::string migration_record =
      MigrationRecord{parent, vm::profile_of(cluster.store, parent), manifest}.encode();

  std::vector<std::optional<std::pair<vm::VmId, Member>>> children(count);
  ScopeExit remove_children([&] {
    for_each_in_parallel(count, kMaxHandOffsAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        if (const auto& child = children[i])
          clients.call(child->second, "DELETE", "/sandboxes/" + child->first.text(), {},
                       Deadline::after(kHandOffTimeout));
      } catch (const Error& error) {
        cluster.log.warn(error.what());
      }
    });
  });
  std::vector<vm::VmId> ids(count);
  for_each_in_parallel(count, kMaxHandOffsAtOnce, [&](size_t i, const std::stop_token&) {
    hand_off(cluster, needs, [&](const Member& member, uint64_t attempt) {
      const ForkRequest request{migration_record, lifetime, fmt::format("{}-{}", tag, i), attempt};
      const std::string reply =
          clients.call(member, "POST", kForksPath, to_json_text(request), Deadline::after(kHandOffTimeout));
      ids[i] = from_json_text<ForkReply>(reply, "the answer of node " + member.name.text()).id;
      children[i] = {ids[i], member};
    });
  });

  // The children fetch their memory and disks from the repository as they run, so the tag must stay while any
  // of them exists.
  cluster.garbage().add(tag, {.readers = ids});
  remove_children.dismiss();
  drop_tag.dismiss();
  return ids;
}

}  // namespace aenv::cluster
