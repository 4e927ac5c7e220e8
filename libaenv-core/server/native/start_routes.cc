// How commands start and fork VMs.

#include <thread>

#include "service/admission.h"
#include "server/native/holds.h"
#include "server/native/request.h"
#include "service/hidden.h"
#include "server/e2b/volumes.h"
#include "base/parallel.h"
#include "base/random.h"
#include "client/wire.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kUsualHold{30};
constexpr uint64_t kLongestHoldMs = 600'000;
constexpr uint64_t kMaxForks = 10'000;
// In the record of a snapshot that is there only to be forked. What follows it makes each one distinct.
constexpr std::string_view kCaptureMark = " for forks ";

struct Order {
  std::string ref;
  vm::StartOptions options;
  uint64_t count = 1;
  Milliseconds hold;
};

Order read_order(Call& call, bool is_fork) {
  Order order = call.read([&](const Json& body) {
    if (!is_fork && !body.contains("templateID")) refuse(400, "templateID must be given");
    const auto find = [&](const store::RecordId& id) { return call.node.catalog->load(id); };
    const auto hold = client::number_field(body, "hold_ms", 1, kLongestHoldMs);
    return Order{body.value("templateID", ""), client::decode_start(body, find),
                 client::number_field(body, "count", 1, is_fork ? kMaxForks : 1).value_or(1),
                 hold ? Milliseconds(*hold) : kUsualHold};
  });
  if (order.options.labels.contains(kHiddenLabel))
    refuse(400, "the label {} is the server's own", kHiddenLabel);
  confine_network(call.node, order.options.network);
  for (const vm::MountRequest& volume : order.options.volumes)
    await_volume(call.node.store, server::load_volume(call.node.store, volume.source));
  return order;
}

bool name_is_taken(const Node& node, const std::string& name) {
  return !name.empty() &&
         std::ranges::count(vm::list_vms(node.store), name, &vm::VmRecord::name) > 0;
}

vm::NewVms start_one(Call& call, const vm::Source& source,
                          const vm::StartOptions& options) try {
  check_client(call.exchange);
  return vm::start_vms(call.node.store, call.node.settings, source, options, call);
} catch (const Error& error) {
  // That is no fault of this node's, so a gateway is not to try another.
  if (status_of(error) == 500 && name_is_taken(call.node, options.name)) throw HttpError(409, error.what());
  throw;
}

// Makes them the cluster's, and holds them for the client. Returns their IDs, or that of the VM which another
// attempt at the same request has made.
std::vector<std::string> hand_over(Call& call, std::vector<std::optional<vm::NewVms>> vms,
                                   const std::string& template_id, Milliseconds hold, const RequestKey& key) {
  std::vector<std::string> ids;
  std::vector<vm::VmId> enrolled;
  ScopeExit undo([&] {
    for (const vm::VmId& id : enrolled) remove_sandbox(call.node, id, call);
  });
  for (const auto& vm : vms) {
    const vm::VmId id = vm.value().ids().at(0);
    write_profile({call.node.store, id}, {.template_id = template_id}, Durability::kCrash);
    check_client(call.exchange);
    if (const auto rival = enrol(call.node, {id}, key)) return {rival->text()};
    enrolled.push_back(id);
    ids.push_back(id.text());
  }
  for (auto& vm : vms) hold_vm(call.node, std::move(vm.value()), hold);
  undo.dismiss();
  return ids;
}

Json start(Call& call) {
  Node& node = call.node;
  const Order order = read_order(call, false);
  const store::Entry source = load_ref(node, order.ref);
  std::vector<std::optional<vm::NewVms>> vms(1);
  {
    const auto ticket = admit_new(node, 1, memory_for(node, order.options.shape, source.record));
    node.metrics.stage("start", [&] { vms[0].emplace(start_one(call, source, order.options)); });
  }
  const auto ids =
      hand_over(call, std::move(vms), source.id.hex(), order.hold, RequestKey::of(call.exchange));
  call.exchange.notes.sandbox = ids.at(0);
  return {{"id", ids.at(0)}};
}

// From one capture, but each with a tie of its own.
Json fork(Call& call) {
  Node& node = call.node;
  const vm::VmRecord parent = call.load_vm();
  const Order order = read_order(call, true);
  if (vm::has_ended(parent)) throw vm::not_running(parent);
  std::vector<std::optional<vm::NewVms>> vms(order.count);
  {
    const uint64_t memory_bytes =
        order.options.shape.memory_bytes.value_or(parent.checkpoint.machine.memory_bytes);
    const auto ticket = admit_new(node, order.count, memory_bytes);
    store::Workspace workspace(node.store);
    vm::CapturedVm captured{
        parent, vm::capture_vm(workspace, parent.id, order.options.cold).checkpoint, workspace.folder()};
    // A new limit would replace the parent's.
    if (order.options.network.limit) vm::add_limit(captured.checkpoint, parent.network.limit);
    const vm::Source source = std::move(captured);
    const size_t at_once = 2 * std::max<size_t>(std::thread::hardware_concurrency(), 1);
    for_each_in_parallel(order.count, at_once, [&](size_t i, const std::stop_token&) {
      vm::StartOptions options = order.options;
      if (order.count > 1 && !options.name.empty()) options.name += fmt::format("-{}", i + 1);
      node.metrics.stage("fork", [&] { vms[i].emplace(start_one(call, source, options)); });
    });
  }
  return {{"ids", hand_over(call, std::move(vms), parent.source.hex(), order.hold, {})}};
}

Json renew(Call& call) {
  renew_hold(call.load_vm().id);
  return {};
}

Json keep(Call& call) {
  const vm::VmId id = call.load_vm().id;
  keep_held(id);
  // Its hold may have ended just before.
  vm::load_vm(call.node.store, id);
  return {};
}

Json capture(Call& call) {
  const vm::VmRecord vm = call.load_vm();
  const bool sync_guest = call.read([](const Json& body) { return body.value("sync", false); });
  check_disk_room_for_snapshot(call.node);
  const std::string taken_of = fmt::format("{}{}{}", vm.id.text(), kCaptureMark, random_hex(16));
  const vm::SnapshotOptions options{
      .sync_guest = sync_guest, .passes_limit_on = true, .taken_of = taken_of};
  const store::RecordId id = vm::create_snapshot(call.node.store, vm.id, options, call).id;
  ScopeExit undo([&] { call.node.catalog->remove({{.id = id, .is_snapshot = true}}); });
  call.node.catalog->publish(id, {});
  check_client(call.exchange);
  undo.dismiss();
  return {{"id", id}};
}

// One that somebody has named meanwhile stays.
Json remove_capture(Call& call) {
  const auto id = Digest::from_hex(call.parameters.at(0));
  const auto record = id ? call.node.catalog->record(*id) : std::nullopt;
  if (!record) return {};
  if (!record->guest || record->guest->vm.find(kCaptureMark) == std::string::npos)
    refuse(400, "{} is not a snapshot that was taken for forks", id->short_hex());
  call.node.catalog->remove({{.id = *id, .is_snapshot = true}});
  return {};
}

}  // namespace

Routes command_start_routes() {
  return {{"POST", "/aenv/vms", as_route<start>},
          {"POST", "/aenv/vms/*/forks", as_route<fork>},
          {"POST", "/aenv/vms/*/hold", as_route<renew>},
          {"POST", "/aenv/vms/*/keep", as_route<keep>},
          {"POST", "/aenv/vms/*/captures", as_route<capture>},
          {"DELETE", "/aenv/captures/*", as_route<remove_capture>}};
}

}  // namespace aenv::server
