// The native routes that any node can answer: finding VMs by name, and everything about images and snapshots.

#include <algorithm>

#include "server/native/call.h"

namespace aenv::server::native {
namespace {

using service::Found;

uint64_t count_cores(Call& call) {
  if (!call.node.cluster) return call.service.count_cores();
  uint64_t cores = 0;
  const auto members = call.node.cluster->directory.members();
  for (const auto& member : *members) cores += member->load.draining ? 0 : member->info.cpus;
  return cores;
}

Found<vm::VmId> find_vm(Call& call) {
  return {call.service.find_vm(call.exchange.query("word").value_or(""))};
}

Found<store::Entry> find_record(Call& call) {
  const auto* const as = std::ranges::find(service::kLookupWords, call.exchange.query("as").value_or(""));
  if (as == service::kLookupWords.end()) fail(ErrorCode::kUsage, "as must be ref, name or id");
  const std::string word = call.exchange.query("word").value_or("");
  if (word.empty()) return {};
  return {call.service.look_up(word, static_cast<service::Lookup>(as - service::kLookupWords.begin()))};
}

service::Records list_records(Call& call) {
  return call.service.list_records(call.exchange.query("images").has_value());
}

service::NameList list_names(Call& call) {
  const store::NamesByRecord names = call.service.list_names();
  return {names.begin(), names.end()};
}

std::vector<std::optional<store::Removal>> plan_removals(Call& call) {
  return call.service.plan_removals(call.read<std::vector<std::string>>());
}

void remove_records(Call& call) {
  const auto removals = call.read<std::vector<store::Removal>>();
  for (const store::Removal& removal : removals) std::ranges::for_each(removal.names, store::check_name);
  call.service.remove_records(removals);
}

store::RecordId squash(Call& call) {
  const auto body = call.read<service::MakeRecordBody>();
  if (!body.source) fail(ErrorCode::kUsage, "source must be given");
  return call.service.squash(*body.source, body.name, call);
}

store::RecordId pull(Call& call) { return call.service.pull(call.read<service::PullRequest>(), call); }

}  // namespace

Routes record_routes() {
  using enum Routing;
  return {{"GET", "/aenv/cores", as_route<count_cores>, kAnyNode},
          {"GET", "/aenv/find-vm", as_route<find_vm>, kAnyNode},
          {"GET", "/aenv/find-record", as_route<find_record>, kAnyNode},
          {"GET", "/aenv/records", as_route<list_records>, kAnyNode},
          {"GET", "/aenv/names", as_route<list_names>, kAnyNode},
          {"POST", "/aenv/removals/plan", as_route<plan_removals>, kAnyNode},
          {"POST", "/aenv/removals", as_route<remove_records>, kAnyNode},
          {"POST", "/aenv/squashes", as_route<squash>, kAnyNode},
          {"POST", "/aenv/pulls", as_route<pull>, kAnyNode}};
}

}  // namespace aenv::server::native
