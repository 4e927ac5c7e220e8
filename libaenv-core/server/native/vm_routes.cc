// What commands do with VMs that exist.

#include <atomic>
#include <thread>

#include "service/admission.h"
#include "server/native/holds.h"
#include "server/native/request.h"
#include "service/hidden.h"
#include "client/description.h"
#include "client/relay.h"
#include "http/tunnel.h"
#include "client/wire.h"
#include "vm/ops/disk_copy.h"
#include "vm/ops/lifecycle.h"
#include "vm/supervisor/vm_network.h"

namespace aenv::server {
namespace {

// Longer than a client tries to come back.
constexpr std::chrono::seconds kLingerTimeout{30};
constexpr size_t kMaxLingering = 1024;
constexpr uint64_t kLongestIntervalMs = 600'000;

Json list(Call& call) {
  vm::remove_abandoned_vms(call.node.store, call.node.log);
  Json vms = Json::array();
  for (const vm::VmRecord& vm : list_own_vms(call.node, call.exchange)) {
    if (!is_hidden(vm) && !vm::is_overdue(vm)) vms.push_back(client::encode_vm(vm));
  }
  return vms;
}

Json get(Call& call) { return client::encode_vm(call.load_vm()); }

Json describe(Call& call) { return client::describe_fully(call.node.store, call.load_vm()); }

Json read_console(Call& call) {
  const Path log = vm::VmFolder(call.node.store, call.load_vm().id).console_log();
  return {{"text", encode_bytes(read_file_if_exists(log).value_or(""))}};
}

Json measure(Call& call) {
  const vm::VmRecord vm = call.load_vm();
  const Milliseconds interval(call.read([](const Json& body) {
    return client::number_field(body, "interval_ms", 0, kLongestIntervalMs).value_or(0);
  }));
  return client::encode_stats(vm::measure_vms(call.node.store, {vm}, interval).at(0));
}

Json pause(Call& call) {
  pause_sandbox(call.node, call.load_vm().id);
  return {};
}

Json resume(Call& call) {
  const vm::VmId id = call.load_vm().id;
  resume_sandbox(call.node, id);
  vm::warn_if_offline(call.node.store, {id}, call);
  return Json::object();
}

Json change_lifetime(Call& call) {
  const vm::VmId id = call.load_vm().id;
  vm::change_lifetime(call.node.store, id, call.read(client::decode_lifetime));
  refresh_stored(call.node, id);
  return {};
}

Json remove(Call& call) {
  const vm::VmId id = call.load_vm().id;
  remove_sandbox(call.node, id, call);
  forget_hold(id);
  return {};
}

void publish(Call& call, const store::RecordId& id, const std::optional<std::string>& name) {
  call.node.metrics.stage("publish", [&] {
    call.node.catalog->publish(id, name ? std::vector{*name} : std::vector<std::string>());
  });
}

Json recover(Call& call) {
  const vm::VmId vm = call.load_vm().id;
  const auto [name, path] = call.read([](const Json& body) {
    return std::pair(client::name_field(body, "name"), decode_bytes(body.value("path", "/")));
  });
  check_disk_room_for_snapshot(call.node);
  const store::RecordId id = vm::recover_disk(call.node.store, vm, {.mount_path = path}, call);
  publish(call, id, name);
  return {{"id", id}};
}

Json take_snapshot(Call& call) {
  const vm::VmRecord vm = call.load_vm();
  const auto request = call.read([](const Json& body) {
    return vm::SnapshotOptions{client::name_field(body, "name"), body.value("sync", true)};
  });
  check_disk_room_for_snapshot(call.node);
  // A client's rules are a limit, which an ordinary snapshot would not pass on.
  const vm::Snapshot snapshot = call.node.metrics.stage("snapshot", [&] {
    return vm::create_snapshot(call.node.store, vm.id,
                                    {.sync_guest = request.sync_guest, .passes_limit_on = true}, call);
  });
  publish(call, snapshot.id, request.name);
  return {{"id", snapshot.id},
          {"pause_ms", snapshot.pause_ms},
          {"memory_bytes", snapshot.memory_bytes},
          {"disk_bytes", snapshot.disk_bytes}};
}

// The guest ends a command whose connection closes, so this stays open until its client can have come back.
// What arrives meanwhile is unconfirmed, and so is sent again.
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

// A command that is under way waits for a VM that was paused on request.
UniqueFd connect(Call& call, const vm::VmRecord& vm) {
  const auto refuse_if_awaited = [&](const vm::VmRecord& now) {
    if (call.exchange.query("again") && now.state == vm::VmState::kPaused &&
        now.lifetime.paused_by == vm::PauseCause::kRequest)
      fail(ErrorKind::kRetry, "VM {} is paused", now.label());
  };
  refuse_if_awaited(vm);
  try {
    if (vm::is_asleep(vm)) resume_sandbox(call.node, vm.id);
    return vm::connect_to_agent(call.node.store, vm.id);
  } catch (const Error&) {
    refuse_if_awaited(call.load_vm());
    throw;
  }
}

Json reach_agent(Call& call) {
  call.expect_upgrade(client::kAgentProtocol);
  UniqueFd agent = connect(call, call.load_vm());
  std::string early = call.upgrade(client::kAgentProtocol);
  if (client::run_tunnel(call.exchange.stream(), std::move(early), agent.get()).was_cut)
    std::thread(linger, std::move(agent)).detach();
  return {};
}

}  // namespace

Routes command_vm_routes() {
  return {{"GET", "/aenv/vms", as_route<list>},
          {"GET", "/aenv/vms/*", as_route<get>},
          {"DELETE", "/aenv/vms/*", as_route<remove>},
          {"GET", "/aenv/vms/*/description", as_route<describe>},
          {"GET", "/aenv/vms/*/console", as_route<read_console>},
          {"GET", "/aenv/vms/*/agent", as_route<reach_agent>},
          {"POST", "/aenv/vms/*/stats", as_route<measure>},
          {"POST", "/aenv/vms/*/pause", as_route<pause>},
          {"POST", "/aenv/vms/*/resume", as_route<resume>},
          {"POST", "/aenv/vms/*/lifetime", as_route<change_lifetime>},
          {"POST", "/aenv/vms/*/recovery", as_route<recover>},
          {"POST", "/aenv/vms/*/snapshots", as_route<take_snapshot>}};
}

}  // namespace aenv::server
