#include "cluster/etcd_ownership.h"
#include "service/lifecycle.h"
#include "cluster/moves.h"
#include "cluster/migration_record.h"
#include "server/node/router.h"
#include "base/json.h"
#include "base/text.h"
#include "cluster/volumes.h"

// The calls that only a node of a cluster has.
namespace aenv::server {
namespace {

constexpr uint64_t kMaxDrainSeconds = 86'400;

Cluster& cluster_of(const Node& node) {
  if (!node.cluster) refuse(404, "this node is in no cluster; see aenv-cluster(7)");
  return *node.cluster;
}

vm::VmId parse_id(const std::string& word) {
  const auto id = vm::VmId::parse(word);
  if (!id) refuse(404, "no sandbox '{}'", word);
  return *id;
}

void ready(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  if (node.cluster && !node.cluster->joined) refuse(503, "the node is not in touch with its cluster");
  if (node.cluster && node.cluster->draining) refuse(503, "the node is draining");
  exchange.reply(204);
}

void adopt(Node& node, Exchange& exchange, const Parameters& parameters) {
  Cluster& cluster = cluster_of(node);
  const JsonFields fields = exchange.read_fields();
  const bool resume = fields.flag("resume").value_or(false);
  const vm::VmId id = parse_id(parameters[0]);
  exchange.notes.sandbox = id.text();
  if (cluster.draining) refuse(429, "the node is draining");
  if (resume || fields.flag("needs_room").value_or(false)) {
    const auto binding = cluster.bindings.find(id);
    if (const auto migration_record = binding ? cluster.bindings.migration_record(binding->node, id) : std::nullopt)
      node.capacity.admit(1, MigrationRecord::decode(*migration_record).sandbox.vm.checkpoint.machine.memory_bytes);
  }
  adopt_sandbox(node, Turn(cluster.turns, id));
  if (resume) resume_sandbox(node, id);
  exchange.reply(204);
}

void check_sandbox(Node& node, Exchange& exchange, const Parameters& parameters) {
  if (!path_exists(vm::VmFolder(node.store, parse_id(parameters[0])).path()))
    refuse(404, "no sandbox '{}'", parameters[0]);
  exchange.reply(204);
}

// For one whose node has gone.
void forget_sandbox(Node& node, Exchange& exchange, const Parameters& parameters) {
  const vm::VmId id = parse_id(parameters[0]);
  const Turn turn(cluster_of(node).turns, id);
  if (!unbind_sandbox(node, turn)) refuse(404, "no sandbox '{}'", id.text());
  // It may have moved here just now.
  drop_copy(node, turn);
  exchange.reply(204);
}

// What is stored stays, and so does the last pause of what was running.
void forget_node(Node& node, Exchange& exchange, const Parameters& parameters) {
  Cluster& cluster = cluster_of(node);
  const auto name = cluster::NodeName::parse(parameters[0]);
  if (!name) refuse(404, "no node '{}'", parameters[0]);
  if (cluster.etcd.get(cluster::about_key(*name)))
    refuse(409, "node {} is a member; drain it and stop it first", name->text());
  Json forgotten = Json::array();
  for (const auto& [id, holding] : cluster.bindings.holdings(*name)) {
    const auto binding = holding.gone ? std::nullopt : cluster.bindings.find(id);
    if (binding && binding->node == *name && !binding->stored && cluster.bindings.forget(id, *binding))
      forgotten.push_back(id.text());
  }
  cluster::release_volumes(cluster.etcd, *name);
  exchange.reply(200, {{"forgotten", forgotten}});
}

template <bool Begins>
void set_draining(Node& node, Exchange& exchange, const Parameters& parameters) {
  Cluster& cluster = cluster_of(node);
  if (parameters[0] != cluster.name().text()) refuse(404, "no node '{}'", parameters[0]);
  if (Begins) {
    const auto seconds = parse_unsigned(exchange.query("timeout").value_or("30"));
    if (!seconds || *seconds > kMaxDrainSeconds)
      refuse(400, "timeout must be a number of seconds, at most {}", kMaxDrainSeconds);
    const Drained drained = drain(node, Deadline::after(std::chrono::seconds(*seconds)));
    return exchange.reply(200,
                          {{"moved", drained.moved}, {"stored", drained.stored}, {"stayed", drained.stayed}});
  }
  if (cluster.stopping) refuse(409, "the node is stopping");
  node.capacity.open();
  cluster.draining = false;
  cluster.in_doubt = true;
  exchange.reply(204);
}

}  // namespace

Routes member_routes() {
  return {{"GET", "/ready", ready, Access::kOpen},
          {"POST", "/nodes/*/drain", set_draining<true>},
          {"DELETE", "/nodes/*/drain", set_draining<false>},
          {"DELETE", "/nodes/*", forget_node},
          {"POST", "/cluster/sandboxes/*/adopt", adopt, Access::kMember},
          {"GET", "/cluster/sandboxes/*", check_sandbox, Access::kMember},
          {"DELETE", "/cluster/sandboxes/*", forget_sandbox, Access::kMember}};
}

}  // namespace aenv::server
