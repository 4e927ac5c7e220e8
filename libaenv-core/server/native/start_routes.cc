// How commands start and fork VMs.

#include "server/native/call.h"

namespace aenv::server::native {
namespace {

constexpr std::chrono::minutes kMaxHold{10};
constexpr uint32_t kMaxForks = 10'000;

service::StartBody read_start(Call& call, uint32_t max_count) {
  auto body = call.read<service::StartBody>();
  if (body.count < 1 || body.count > max_count)
    fail(ErrorCode::kUsage, "count must be from 1 to {}", max_count);
  if (body.hold.count() == 0 || body.hold > kMaxHold)
    fail(ErrorCode::kUsage, "hold_ms must be from 1 ms to {} minutes", kMaxHold.count());
  return body;
}

store::Entry load_source(Call& call, const std::string& ref) {
  if (ref.empty()) fail(ErrorCode::kUsage, "source must be given");
  // A full ID needs no lookup in etcd, so a node can start the templates that it has even while etcd is
  // unreachable.
  auto id = Digest::from_hex(ref);
  if (!id) id = call.node.catalog().find(ref);
  if (!id) throw store::no_such_ref(ref);
  return call.node.catalog().load(*id);
}

std::vector<vm::VmId> start_and_hold(Call& call, const vm::StartSource& source,
                                     const service::StartBody& body) {
  const auto vms =
      call.service.start_here(source, start_request_of(call.exchange, body.spec, body.count), call);
  std::vector<vm::VmId> ids = vms->ids();
  for (auto& one : vms->split()) call.node.holds.add(std::move(one), body.hold);
  return ids;
}

std::vector<vm::VmId> start(Call& call) {
  const service::StartBody body = read_start(call, 1);
  const store::Entry source = load_source(call, body.source);
  // A start from a fork point carries the parent's labels. Those may be E2B metadata, which can be any text,
  // so they are not checked.
  if (!service::is_fork_point(source.record)) store::check_label_text(body.spec.labels);
  std::vector<vm::VmId> ids = start_and_hold(call, source, body);
  call.exchange.notes.subject = ids.at(0).text();
  return ids;
}

std::vector<vm::VmId> fork(Call& call) {
  const vm::VmId parent = call.load_vm().id;
  const service::StartBody body = read_start(call, kMaxForks);
  store::check_label_text(body.spec.labels);
  return start_and_hold(call, parent, body);
}

void renew_hold(Call& call) { call.node.holds.renew(call.load_vm().id); }

void keep(Call& call) {
  const vm::VmId id = call.load_vm().id;
  call.node.holds.keep(id);
  // If the hold ran out just before, the VM has been removed, and this throws.
  call.load_vm();
}

service::ForkPoint make_fork_point(Call& call) {
  const vm::VmId id = call.load_vm().id;
  service::ForkPoint point =
      call.service.make_fork_point(id, call.read<service::MakeRecordBody>().sync_guest, call);
  ScopeExit undo([&] { call.service.remove_fork_point(point.snapshot); });
  check_client(call.exchange);
  undo.dismiss();
  return point;
}

void remove_fork_point(Call& call) {
  if (const auto id = Digest::from_hex(call.parameters.at(0))) call.service.remove_fork_point(*id);
}

}  // namespace

Routes start_routes() {
  using enum Routing;
  return {{"POST", "/aenv/vms", as_route<start>, kBestForVm},
          {"POST", "/aenv/vms/*/forks", as_route<fork>, kOwner},
          {"POST", "/aenv/vms/*/hold", as_route<renew_hold>, kOwner},
          {"POST", "/aenv/vms/*/keep", as_route<keep>, kOwner},
          {"POST", "/aenv/vms/*/fork-points", as_route<make_fork_point>, kOwner},
          {"DELETE", "/aenv/fork-points/*", as_route<remove_fork_point>, kAnyNode}};
}

}  // namespace aenv::server::native
