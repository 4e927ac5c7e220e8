// The native routes that act on existing VMs.

#include <atomic>
#include <thread>

#include "base/units.h"
#include "http/tunnel.h"
#include "server/native/call.h"

namespace aenv::server::native {
namespace {

// How long `linger` keeps an agent's connection open. This is longer than a client keeps trying to reconnect.
constexpr std::chrono::seconds kLingerTimeout{30};
constexpr size_t kMaxLingering = 1024;
constexpr std::chrono::minutes kMaxInterval{10};

std::vector<service::VmInfo> list_vms(Call& call) {
  std::vector<service::VmInfo> vms = call.service.list_vms(service::Listing::kAfterCleanUp, call.node.log);
  for (const cluster::MigrationRecord& stored : stored_for_gone_nodes(call.node, call.exchange))
    vms.push_back(service::VmInfo::of(stored.vm));
  return vms;
}

service::VmInfo describe(Call& call) { return service::VmInfo::of(call.load_vm()); }

Document inspect(Call& call) { return call.service.inspect_vm(call.load_vm().id); }

std::string read_console(Call& call) { return call.service.read_console(call.load_vm().id); }

void flush_denials(Call& call) { call.service.flush_denials(call.load_vm().id); }

vm::VmStats measure(Call& call) {
  const vm::VmId id = call.load_vm().id;
  const Milliseconds interval = call.read<service::MeasureBody>().interval;
  if (interval > kMaxInterval)
    fail(ErrorCode::kUsage, "the interval can be at most {} minutes", kMaxInterval.count());
  return call.service.measure_vms({id}, interval).at(0);
}

void pause(Call& call) { call.service.pause(call.load_vm().id); }

void resume(Call& call) { call.service.resume(call.load_vm().id, call); }

void change_lifetime(Call& call) {
  const vm::VmId id = call.load_vm().id;
  call.service.change_lifetime(id, call.read<vm::LifetimeChange>());
}

void amend(Call& call) {
  const vm::VmId id = call.load_vm().id;
  call.service.amend(id, call.read<vm::Amendment>());
}

void reset_vm(Call& call) {
  const vm::VmId id = call.load_vm().id;
  const auto source = call.read<service::MakeRecordBody>().source;
  call.service.reset(id, source ? std::optional(call.node.catalog().load(*source)) : std::nullopt, call);
}

void remove(Call& call) {
  const vm::VmId id = call.load_vm().id;
  const auto held = call.node.holds.take(id);
  held ? held->remove(call) : call.service.remove({id}, call);
}

store::RecordId recover(Call& call) {
  const vm::VmId id = call.load_vm().id;
  const auto body = call.read<service::MakeRecordBody>();
  return call.service.recover_disk(id, body.mount_path, body.name, call);
}

vm::Snapshot take_snapshot(Call& call) {
  const vm::VmId id = call.load_vm().id;
  const auto body = call.read<service::MakeRecordBody>();
  // The network rules that a client gave became the VM's limit. They must bind the snapshot's clones, as they
  // would if the command had run locally.
  return call.service.snapshot(
      id, body.name,
      {.sync_guest = body.sync_guest, .passes_limit_on = true, .secret_values = body.secret_values}, call);
}

// The guest ends a command whose connection closes, so this keeps the connection open until the client has
// had time to reconnect. Output that arrives meanwhile is not confirmed, so the guest sends it again.
void linger(UniqueFd agent) try {
  static std::atomic<size_t> lingering = 0;
  const ScopeExit leave([] { --lingering; });
  if (++lingering > kMaxLingering) return;
  std::vector<std::byte> unwanted(64 * kKiB);
  const Deadline deadline = Deadline::after(kLingerTimeout);
  while (!deadline.passed() && read_some(agent.get(), unwanted, "the guest", deadline) > 0) {
  }
} catch (const Error&) {
  // The time is up.
}

// Connects to the VM's agent. The query parameter `again` means that the client is reconnecting to a running
// command, which it began that many milliseconds ago. In that case a VM that was paused on request is
// kPaused, which tells the client to wait.
UniqueFd connect(Call& call, const vm::VmRecord& record) {
  const auto check_not_paused = [&](const vm::VmRecord& now) {
    if (call.exchange.query("again") && now.state == vm::VmState::kPaused &&
        now.lifetime.paused_by == vm::PauseCause::kRequest)
      fail(ErrorCode::kPaused, "VM {} is paused", now.label());
  };
  check_not_paused(record);
  try {
    UniqueFd agent = call.service.connect(record.id);
    if (const auto age = call.exchange.query("again"))
      vm::check_not_reset(call.load_vm(), Milliseconds(parse_count(*age, 0, uint64_t{1} << 40)));
    return agent;
  } catch (const Error&) {
    check_not_paused(call.load_vm());
    throw;
  }
}

void tunnel_to_agent(Call& call) {
  call.expect_upgrade(service::kAgentProtocol);
  UniqueFd agent = connect(call, call.load_vm());
  std::string early = call.upgrade(service::kAgentProtocol);
  if (http::run_tunnel(call.exchange.stream(), std::move(early), agent.get()).was_cut)
    std::thread(linger, std::move(agent)).detach();
}

}  // namespace

Routes vm_routes() {
  using enum Routing;
  return {{"GET", "/aenv/vms", as_route<list_vms>, kJoinVmLists},
          {"GET", "/aenv/vms/*", as_route<describe>, kOwner},
          {"DELETE", "/aenv/vms/*", as_route<remove>, kOwnerOrCluster},
          {"GET", "/aenv/vms/*/description", as_route<inspect>, kOwner},
          {"GET", "/aenv/vms/*/console", as_route<read_console>, kOwner},
          {"GET", "/aenv/vms/*/agent", as_route<tunnel_to_agent>, kOwner},
          {"POST", "/aenv/vms/*/denials", as_route<flush_denials>, kOwner},
          {"POST", "/aenv/vms/*/stats", as_route<measure>, kOwner},
          {"POST", "/aenv/vms/*/pause", as_route<pause>, kOwner},
          {"POST", "/aenv/vms/*/resume", as_route<resume>, kOwner},
          {"POST", "/aenv/vms/*/lifetime", as_route<change_lifetime>, kOwner},
          {"POST", "/aenv/vms/*/amendments", as_route<amend>, kOwner},
          {"POST", "/aenv/vms/*/reset", as_route<reset_vm>, kOwner},
          {"POST", "/aenv/vms/*/recovery", as_route<recover>, kOwner},
          {"POST", "/aenv/vms/*/snapshots", as_route<take_snapshot>, kOwner}};
}

}  // namespace aenv::server::native
