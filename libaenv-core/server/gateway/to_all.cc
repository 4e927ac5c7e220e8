#include <set>
#include <thread>

#include "base/json.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cluster/volumes.h"
#include "server/common/paging.h"
#include "server/gateway/forward.h"
#include "server/gateway/members.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

constexpr size_t kMaxAtOnce = 32;
constexpr std::chrono::seconds kAnswerTimeout{25};
constexpr std::chrono::seconds kReadyTimeout{2};
// This is longer than a node takes to conclude that etcd is down.
constexpr std::chrono::seconds kViewTimeout{12};
constexpr Milliseconds kViewPollInterval{200};

[[noreturn]] void refuse_without(const std::set<std::string>& nodes, std::string_view what) {
  fail(ErrorCode::kUnavailable,
       "the answer would lack the {} of nodes that have gone: {}; bring each back, or forget it with "
       "DELETE /nodes/NODE",
       what, join(std::vector(nodes.begin(), nodes.end()), ", "));
}

bool is_any_in_touch_with_etcd(Gateway& gateway, const cluster::Members& members) {
  std::atomic<bool> found = false;
  for_each_in_parallel(members.size(), kMaxAtOnce, [&](size_t i, const std::stop_token&) {
    try {
      if (!found) gateway.clients.call(*members[i], "GET", "/ready", {}, Deadline::after(kReadyTimeout));
      found = true;
    } catch (const Error&) {
      // If the node is unreachable, the listing itself will report that.
    }
  });
  return found;
}

// Waits until the gateway's view of the cluster can be trusted. If etcd is down for everyone, no node can
// join and no sandbox can move, so the last view is still correct. If some node can reach etcd and this
// gateway cannot, the view may be stale.
void await_usable_view(Gateway& gateway) {
  const Deadline deadline = Deadline::after(kViewTimeout);
  while (!gateway.view.is_current() && is_any_in_touch_with_etcd(gateway, *gateway.view.members())) {
    if (deadline.passed())
      fail(ErrorCode::kUnavailable, "this gateway is cut off from etcd, so it may not know every node");
    std::this_thread::sleep_for(kViewPollInterval);
  }
}

// Sends one request to several nodes. A client would mistake a partial listing for a complete one, so the
// whole request fails with kUnavailable if any node does not answer.
class Broadcast {
 public:
  Broadcast(Gateway& gateway, Exchange& exchange)
      : gateway_(gateway), request_(onward_request(gateway, exchange)) {
    request_.headers.emplace_back(server::kPageKeysHeader, "1");
    await_usable_view(gateway);
  }

  void ask(const cluster::Members& members) {
    std::vector<std::string> missing;
    for_each_in_parallel(members.size(), kMaxAtOnce, [&](size_t i, const std::stop_token&) {
      if (ask_one(*members[i], request_)) return;
      const std::lock_guard lock(mutex_);
      missing.push_back(members[i]->name.text());
    });
    std::ranges::sort(missing);
    if (!missing.empty())
      fail(ErrorCode::kUnavailable, "not every node answers; missing: {}", join(missing, ", "));
  }

  // Asks every node for its sandboxes. A sandbox that moves meanwhile can be missing from the answers of both
  // its old and its new node, so a node that has gained a sandbox is asked again.
  void ask_for_sandboxes() {
    constexpr int kMaxRounds = 8;
    std::map<cluster::NodeName, Clock::time_point> asked_at;
    for (int round = 0;; ++round) {
      const auto members = some_members(gateway_);
      cluster::Members due;
      for (const auto& member : *members) {
        if (!asked_at.contains(member->name) ||
            gateway_.view.has_gained_since(member->name, asked_at[member->name]))
          due.push_back(member);
      }
      if (due.empty()) return;
      if (round == kMaxRounds)
        fail(ErrorCode::kUnavailable, "sandboxes keep changing nodes, so some might be missed; ask again");
      for (const auto& member : due) asked_at[member->name] = Clock::now();
      check_none_has_gone(*members);
      ask(due);
      ask_for_those_of_gone_nodes(*due.front());
    }
  }

  Json joined() {
    Json all = Json::array();
    for (auto& [node, answer] : answers) std::ranges::move(answer, std::back_inserter(all));
    return all;
  }

  std::map<cluster::NodeName, Json> answers;
  bool more_follow = false;

 private:
  // Throws if a departed node owns sandboxes that are not stored, since no other node can describe those
  // sandboxes.
  void check_none_has_gone(const cluster::Members& members) const {
    std::set<std::string> gone;
    for (const cluster::NodeName& name : gateway_.view.nodes_with_unstored()) {
      if (!answers.contains(name) && !cluster::find_member(members, name)) gone.insert(name.text());
    }
    if (!gone.empty()) refuse_without(gone, "sandboxes");
  }

  // Has `member` also list the stored sandboxes of the nodes that have gone.
  void ask_for_those_of_gone_nodes(const cluster::Member& member) {
    std::vector<std::string> absent;
    for (const cluster::NodeName& name : gateway_.view.nodes_with_stored()) {
      if (!answers.contains(name)) absent.push_back(name.text());
    }
    if (absent.empty()) return;
    http::Request request = request_;
    request.headers.emplace_back(cluster::kAlsoForHeader, join(absent, ","));
    if (!ask_one(member, request))
      fail(ErrorCode::kUnavailable, "the sandboxes that are stored for {} cannot be listed just now",
           join(absent, ", "));
  }

  // Returns false if the node is unreachable or has a server error. If the node rejects the request as
  // invalid, its error is thrown.
  bool ask_one(const cluster::Member& member, const http::Request& request) {
    http::Response response;
    try {
      const auto client = gateway_.clients.client_for(member);
      const Deadline deadline = Deadline::after(kAnswerTimeout);
      auto answer = client->ask(request, deadline, [&](http::Stream& stream) {
        stream.check_while_waiting([&] {
          if (!gateway_.view.member(member.name))
            fail(ErrorCode::kUpstreamTimeout, "node {} has gone", member.name.text());
        });
      });
      response = {answer.head, answer.connection->read_whole_body(http::Client::kMaxBodyBytes, deadline)};
      client->give_back(std::move(answer.connection), answer.head);
    } catch (const Error& error) {
      if (!http::is_server_failure(error)) throw;
      gateway_.log.warn(error.what());
      return false;
    }
    if (response.head.status >= 500) return false;
    if (!response.ok()) throw Error(http::code_of_status(response.head.status), response.message());
    Json json = parse_json(response.body, "the answer of node " + member.name.text());
    const std::lock_guard lock(mutex_);
    answers[member.name] = std::move(json);
    more_follow = more_follow || http::find_header(response.head.headers, "X-Next-Token");
    return true;
  }

  Gateway& gateway_;
  http::Request request_;
  // Guards the answers and the list of missing nodes, which the threads of one `ask` add to.
  std::mutex mutex_;
};

}  // namespace

void join_lists(Gateway& gateway, Exchange& exchange) {
  Broadcast broadcast(gateway, exchange);
  broadcast.ask(*gateway.view.members());
  exchange.reply(200, broadcast.joined());
}

void join_volume_lists(Gateway& gateway, Exchange& exchange) {
  Broadcast broadcast(gateway, exchange);
  const auto members = gateway.view.members();
  std::set<std::string> gone;
  for (const cluster::NodeName& name : cluster::nodes_with_volumes(gateway.etcd)) {
    if (!cluster::find_member(*members, name)) gone.insert(name.text());
  }
  if (!gone.empty()) refuse_without(gone, "volumes");
  broadcast.ask(*members);
  exchange.reply(200, broadcast.joined());
}

void join_vm_lists(Gateway& gateway, Exchange& exchange) {
  Broadcast broadcast(gateway, exchange);
  broadcast.ask_for_sandboxes();
  // A sandbox that is moving may be listed by two nodes.
  std::set<std::string> seen;
  Json unique = Json::array();
  for (Json& item : broadcast.joined()) {
    const std::string id = item.value("sandboxID", item.value("id", ""));
    if (id.empty() || seen.insert(id).second) unique.push_back(std::move(item));
  }
  exchange.reply(200, unique);
}

// Each node returns its own first page after the client's token. Together those pages contain every item of
// the cluster's first page.
void merge_sandbox_pages(Gateway& gateway, Exchange& exchange) {
  Broadcast broadcast(gateway, exchange);
  broadcast.ask_for_sandboxes();
  std::map<std::string, Json> items;
  for (Json& pair : broadcast.joined()) items[pair.at(0)] = std::move(pair.at(1));
  server::reply_with_page(exchange, {std::move_iterator(items.begin()), std::move_iterator(items.end())},
                          exchange.query("order") != "asc", broadcast.more_follow);
}

void merge_usage(Gateway& gateway, Exchange& exchange) {
  cluster::Members owners;
  for (const std::string& word : exchange.query_list("sandbox_ids")) {
    const auto place = gateway.view.find(vm::VmId::parse(word).value_or(vm::VmId()));
    const auto member = place ? gateway.view.member(place->node) : nullptr;
    if (place && !place->stored && !member) refuse_without({place->node.text()}, "sandboxes");
    if (member &&
        std::ranges::none_of(owners, [&](const auto& owner) { return owner->name == member->name; }))
      owners.push_back(member);
  }
  if (owners.empty()) return to_any_node(gateway, exchange);
  Broadcast broadcast(gateway, exchange);
  broadcast.ask(owners);
  Json sandboxes = Json::object();
  for (const auto& [node, answer] : broadcast.answers) sandboxes.update(answer.at("sandboxes"));
  exchange.reply(200, {{"sandboxes", sandboxes}});
}

}  // namespace aenv::gateway
