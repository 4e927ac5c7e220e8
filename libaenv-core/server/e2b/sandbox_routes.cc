// The calls that act on existing sandboxes.

#include "base/json.h"
#include "base/text.h"
#include "base/wall_time.h"
#include "http/query.h"
#include "server/common/paging.h"
#include "server/common/requests.h"
#include "server/common/route.h"
#include "server/e2b/egress.h"
#include "server/e2b/templates.h"
#include "vm/ops/lifecycle.h"

namespace aenv::server {
namespace {

// What a listing's query asks for.
class Selection {
 public:
  Selection(const Node& node, const Exchange& exchange) : states_(exchange.query_list("state")) {
    for (const std::string& state : states_) {
      if (state != "running" && state != "paused")
        fail(ErrorCode::kUsage, "state must be running or paused, not '{}'", state);
    }
    // The SDKs percent-encode each key and value one extra time, so each is decoded again here.
    for (const auto& [key, value] : http::parse_query(exchange.query("metadata").value_or("")))
      metadata_.emplace_back(percent_decode(key), percent_decode(value));
    if (const auto text = exchange.query("startedAfter")) {
      const auto time = parse_time(*text);
      if (!time) fail(ErrorCode::kUsage, "startedAfter must be a time as RFC 3339 writes it");
      started_after_ = format_time(*time);
    }
    template_ = exchange.query("template").value_or("");
    if (!template_.empty()) source_ = find_template(node, template_);
  }

  [[nodiscard]] bool admits(const Sandbox& sandbox) const {
    const auto has = [&](const auto& wanted) {
      const auto label = sandbox.vm.labels.find(wanted.first);
      return label != sandbox.vm.labels.end() && label->second == wanted.second;
    };
    const std::string& own = sandbox.profile.template_id;
    return (states_.empty() || std::ranges::count(states_, sandbox.is_paused() ? "paused" : "running") > 0) &&
           std::ranges::all_of(metadata_, has) && sandbox.vm.created >= started_after_ &&
           (template_.empty() || own == template_ || TemplateName::parse(own).base == template_ ||
            sandbox.vm.source == source_);
  }

 private:
  std::vector<std::string> states_;
  std::vector<std::pair<std::string, std::string>> metadata_;
  std::string started_after_;
  std::string template_;
  std::optional<store::RecordId> source_;
};

void list(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const Selection selection(node, exchange);
  const std::string order = exchange.query("order").value_or("desc");
  if (order != "asc" && order != "desc") fail(ErrorCode::kUsage, "order must be asc or desc");
  std::vector<std::pair<std::string, Json>> items;
  for (const Sandbox& sandbox : list_sandboxes(node, exchange)) {
    if (selection.admits(sandbox))
      items.emplace_back(sandbox.vm.created + sandbox.id(), describe_listed(sandbox));
  }
  reply_with_page(exchange, std::move(items), order == "desc");
}

void list_running(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  const Selection selection(node, exchange);
  Json items = Json::array();
  for (const Sandbox& sandbox : list_sandboxes(node, exchange)) {
    if (!sandbox.is_paused() && selection.admits(sandbox)) items.push_back(describe_listed(sandbox));
  }
  exchange.reply(200, items);
}

void get(Node& node, Exchange& exchange, const Parameters& parameters) {
  exchange.reply(200, describe_detail(node, exchange, load_sandbox(node, exchange, parameters[0])));
}

// A VM that has failed no longer counts as a sandbox, but its client must still be able to delete it. This
// therefore loads any VM, not only a sandbox.
void kill(Node& node, Exchange& exchange, const Parameters& parameters) {
  node.service.remove({load_requested_vm(node, exchange, parameters[0]).id}, node.log);
  exchange.reply(204);
}

Sandbox load_running(Node& node, Exchange& exchange, const std::string& id) {
  Sandbox sandbox = load_sandbox(node, exchange, id);
  if (sandbox.is_paused()) fail(ErrorCode::kConflict, "sandbox {} is paused; connect to it first", id);
  return sandbox;
}

void pause(Node& node, Exchange& exchange, const Parameters& parameters) {
  exchange.read_fields().refuse_false("memory", "a pause always keeps memory");
  const Sandbox sandbox = load_sandbox(node, exchange, parameters[0]);
  // The SDKs treat the conflict error below as success. So call pause even for a sandbox that is already
  // paused, to make sure that it is stored before the client hears back.
  node.service.pause(sandbox.vm.id);
  if (sandbox.is_paused())
    fail(ErrorCode::kConflict, "sandbox {} is paused; connect to it first", sandbox.id());
  exchange.reply(204);
}

// Gives the sandbox at least `ttl` to live. A sandbox with no deadline is left as it is.
void extend(Node& node, const Sandbox& sandbox, Milliseconds ttl) {
  if (sandbox.vm.lifetime.time_left().value_or(ttl) < ttl)
    node.service.change_lifetime(sandbox.vm.id, {.ttl = ttl});
}

template <bool MayBeRunning>
void connect(Node& node, Exchange& exchange, const Parameters& parameters) {
  const JsonFields fields = exchange.read_fields();
  fields.refuse_false("memory", "a sandbox always resumes with its memory");
  const Milliseconds ttl = seconds_field(fields, "timeout").value_or(kDefaultTimeout);
  const auto auto_pause = fields.flag("autoPause");
  const Sandbox sandbox = load_sandbox(node, exchange, parameters[0]);
  if (!sandbox.is_paused() && !MayBeRunning)
    fail(ErrorCode::kConflict, "sandbox {} is already running", sandbox.id());
  if (auto_pause) {
    // This bypasses the service, which would push a stored sandbox to the repository again just before the
    // resume makes that copy obsolete. If the resume fails, the cluster's reconciler stores the change later.
    vm::change_lifetime(node.store, sandbox.vm.id,
                        {.on_ttl = *auto_pause ? vm::Expiry::kPause : vm::Expiry::kRemove});
  }
  if (sandbox.is_paused()) {
    node.service.resume(sandbox.vm.id,
                        sandbox.vm.lifetime.ttl.count() > 0 ? std::optional(ttl) : std::nullopt, node.log);
  } else {
    extend(node, sandbox, ttl);
  }
  exchange.reply(sandbox.is_paused() ? 201 : 200,
                 describe_access(node, exchange, sandbox.vm.id, sandbox.profile));
}

void set_timeout(Node& node, Exchange& exchange, const Parameters& parameters) {
  const auto ttl = seconds_field(exchange.read_fields(), "timeout");
  if (!ttl) fail(ErrorCode::kUsage, "timeout must be given");
  node.service.change_lifetime(load_running(node, exchange, parameters[0]).vm.id, {.ttl = ttl});
  exchange.reply(204);
}

void refresh(Node& node, Exchange& exchange, const Parameters& parameters) {
  constexpr std::chrono::seconds kDefaultRefresh{15};
  const Milliseconds ttl = seconds_field(exchange.read_fields(), "duration").value_or(kDefaultRefresh);
  extend(node, load_running(node, exchange, parameters[0]), ttl);
  exchange.reply(204);
}

void set_network(Node& node, Exchange& exchange, const Parameters& parameters) {
  const JsonFields fields = exchange.read_fields();
  fields.refuse_unsupported({"allowPublicTraffic", "maskRequestHost"});
  const vm::Egress egress = parse_egress(fields, fields.flag("allow_internet_access"));
  const net::Policy limit = to_limit(egress);
  node.service.change_limit(load_sandbox(node, exchange, parameters[0]).vm.id, limit, egress);
  exchange.reply(204);
}

}  // namespace

Routes sandbox_routes() {
  using enum Routing;
  return {{"GET", "/v2/sandboxes", list, kMergeSandboxPages},
          {"GET", "/sandboxes", list_running, kJoinVmLists},
          {"GET", "/sandboxes/*", get, kOwner},
          {"DELETE", "/sandboxes/*", kill, kOwnerOrCluster},
          {"POST", "/sandboxes/*/pause", pause, kOwner},
          {"POST", "/v2/sandboxes/*/connect", connect<true>, kOwner},
          {"POST", "/sandboxes/*/connect", connect<true>, kOwner},
          {"POST", "/sandboxes/*/resume", connect<false>, kOwner},
          {"POST", "/sandboxes/*/timeout", set_timeout, kOwner},
          {"POST", "/sandboxes/*/refreshes", refresh, kOwner},
          {"PUT", "/sandboxes/*/network", set_network, kOwner}};
}

}  // namespace aenv::server
