#include "base/json.h"
#include "base/text.h"
#include "cluster/drain.h"
#include "cluster/etcd_ownership.h"
#include "cluster/member_messages.h"
#include "cluster/migration_record.h"
#include "cluster/volumes.h"
#include "server/common/requests.h"
#include "server/common/route.h"

// The calls that only a node of a cluster has.
namespace aenv::server {
namespace {

constexpr uint64_t kMaxDrainSeconds = 86'400;

cluster::Cluster& cluster_of(const Node& node) {
  if (!node.cluster) fail(ErrorCode::kNotFound, "this node is in no cluster; see aenv-cluster(7)");
  return *node.cluster;
}

template <typename Body>
Body read_member_body(Exchange& exchange) {
  return from_json_text<Body>(exchange.read_whole_body(4 * kMiB), "the request");
}

void ready(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  if (node.cluster && !node.cluster->joined)
    fail(ErrorCode::kUnavailable, "the node is not in touch with its cluster");
  if (node.cluster && node.cluster->draining) fail(ErrorCode::kUnavailable, "the node is draining");
  exchange.reply(204);
}

void adopt(Node& node, Exchange& exchange, const Parameters& parameters) {
  cluster::Cluster& cluster = cluster_of(node);
  const auto request = read_member_body<cluster::AdoptRequest>(exchange);
  const vm::VmId id = parse_vm_id(parameters[0]);
  exchange.notes.subject = id.text();
  if (cluster.draining) fail(ErrorCode::kOverloaded, "the node is draining");
  if (request.resume || request.needs_room) {
    // Check for room first, so that a full node refuses before it downloads anything.
    const auto binding = cluster.bindings.find(id);
    if (const auto text = binding ? cluster.bindings.migration_record(binding->node, id) : std::nullopt)
      node.capacity.admit(1, cluster::MigrationRecord::decode(*text).vm.checkpoint.machine.memory_bytes);
  }
  cluster.ownership.adopt(cluster.ownership.lock(id));
  if (request.resume) node.service.resume(id, node.log);
  exchange.reply(204);
}

// Starts one fork of a VM whose own node is full.
void take_fork(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const auto fork = read_member_body<cluster::ForkRequest>(exchange);
  const auto [parent, profile, manifest] = cluster::MigrationRecord::decode(fork.parent);
  // Check for room first, so that a full node refuses before it downloads anything.
  node.capacity.admit(1, parent.checkpoint.machine.memory_bytes);
  store::Workspace workspace(node.store);
  const store::RecordId snapshot = cluster_of(node).require_repository().pull(workspace, manifest);

  service::StartRequest request =
      start_request_of(exchange, vm::inherit({.lifetime = fork.lifetime}, vm::spec_of(parent, profile)));
  request.key = {fork.request_key, fork.attempt};
  const auto vms = node.service.start_here(store::resolve(node.store, snapshot.hex()), request, node.log);
  const cluster::ForkReply reply{vms->ids().at(0)};
  vms->keep();
  exchange.reply(201, Document::of(reply).json());
}

void check_sandbox(Node& node, Exchange& exchange, const Parameters& parameters) {
  if (!path_exists(vm::VmFolder(node.store, parse_vm_id(parameters[0])).path()))
    fail(ErrorCode::kNotFound, "no sandbox '{}'", parameters[0]);
  exchange.reply(204);
}

// Removes a sandbox whose node has gone.
void forget_sandbox(Node& node, Exchange& exchange, const Parameters& parameters) {
  const vm::VmId id = parse_vm_id(parameters[0]);
  cluster::EtcdOwnership& ownership = cluster_of(node).ownership;
  const service::VmLock lock = ownership.lock(id);
  if (!ownership.unbind(lock)) fail(ErrorCode::kNotFound, "no sandbox '{}'", id.text());
  // The sandbox may have moved to this node just now, so remove any local copy too.
  ownership.drop_copy(lock);
  exchange.reply(204);
}

// Forgets the volumes and the running sandboxes of a node that has left permanently. The node's stored
// sandboxes are kept, and so is the snapshot from each running sandbox's last pause.
void forget_node(Node& node, Exchange& exchange, const Parameters& parameters) {
  cluster::Cluster& cluster = cluster_of(node);
  const auto name = cluster::NodeName::parse(parameters[0]);
  if (!name) fail(ErrorCode::kNotFound, "no node '{}'", parameters[0]);
  if (cluster.etcd.get(cluster::node_info_key(*name)))
    fail(ErrorCode::kConflict, "node {} is a member; drain it and stop it first", name->text());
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
  cluster::Cluster& cluster = cluster_of(node);
  if (parameters[0] != cluster.name().text()) fail(ErrorCode::kNotFound, "no node '{}'", parameters[0]);
  if (Begins) {
    const auto seconds = parse_unsigned(exchange.query("timeout").value_or("30"));
    if (!seconds || *seconds > kMaxDrainSeconds)
      fail(ErrorCode::kUsage, "timeout must be a number of seconds, at most {}", kMaxDrainSeconds);
    const cluster::Drained drained =
        cluster::drain(node.as_member(), Deadline::after(std::chrono::seconds(*seconds)));
    return exchange.reply(200,
                          {{"moved", drained.moved}, {"stored", drained.stored}, {"stayed", drained.stayed}});
  }
  if (cluster.stopping) fail(ErrorCode::kConflict, "the node is stopping");
  node.capacity.open();
  cluster.draining = false;
  cluster.in_doubt = true;
  exchange.reply(204);
}

}  // namespace

Routes member_routes() {
  using enum Routing;
  return {{"GET", "/ready", ready, kGatewayItself, Access::kOpen},
          {"POST", "/nodes/*/drain", set_draining<true>, kNamedNode},
          {"DELETE", "/nodes/*/drain", set_draining<false>, kNamedNode},
          {"DELETE", "/nodes/*", forget_node, kAnyNode},
          {"POST", "/cluster/sandboxes/*/adopt", adopt, kAnyNode, Access::kMember},
          {"POST", cluster::kForksPath, take_fork, kAnyNode, Access::kMember},
          {"GET", "/cluster/sandboxes/*", check_sandbox, kAnyNode, Access::kMember},
          {"DELETE", "/cluster/sandboxes/*", forget_sandbox, kAnyNode, Access::kMember}};
}

}  // namespace aenv::server
