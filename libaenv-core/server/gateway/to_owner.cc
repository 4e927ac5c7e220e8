#include "cluster/member_messages.h"
#include "cluster/migration_record.h"
#include "cluster/repository.h"
#include "server/gateway/forward.h"
#include "server/gateway/members.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

constexpr int kMaxRounds = 5;
constexpr std::chrono::minutes kAdoptionTimeout{1};

std::optional<Owner> ask_etcd(Gateway& gateway, const vm::VmId& id) {
  const auto binding = gateway.metrics.stage("lookup", [&] { return gateway.bindings.find(id); });
  return binding ? std::optional(Owner::of(*binding)) : std::nullopt;
}

std::optional<Owner> look_up(Gateway& gateway, const vm::VmId& id) {
  auto known = gateway.view.find(id);
  return known ? known : ask_etcd(gateway, id);
}

// Has another node take over a sandbox that is stored. Returns the reason if no node did.
std::optional<std::string> relocate(Gateway& gateway, const vm::VmId& id, const cluster::NodeName& from,
                                    bool needs_room) {
  const auto migration_record = gateway.bindings.migration_record(from, id);
  // The sandbox has moved or resumed since the caller looked.
  if (!migration_record) return std::nullopt;
  const cluster::Requirements needs = cluster::MigrationRecord::decode(*migration_record).requirements();
  std::string failure = "no other node can run it";
  for (const auto& member : gateway.placement.rank(*gateway.view.members(), needs)) {
    if (member->name == from) continue;
    cluster::Placement::Attempt attempt(gateway.placement, member->name, needs.memory_bytes);
    try {
      gateway.metrics.stage("relocate", [&] {
        gateway.clients.call(*member, "POST", cluster::adoption_path(id),
                             to_json_text(cluster::AdoptRequest{.needs_room = needs_room}),
                             Deadline::after(kAdoptionTimeout));
      });
      attempt.succeed();
      return std::nullopt;
    } catch (const Error& error) {
      // The sandbox has been removed or resumed meanwhile.
      if (error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kConflict) return std::nullopt;
      attempt.blame_node();
      failure = error.what();
    }
  }
  return failure;
}

// One request for one sandbox.
class OwnerRequest {
 public:
  OwnerRequest(Gateway& gateway, Exchange& exchange, vm::VmId id)
      : gateway_(gateway), exchange_(exchange), id_(std::move(id)), forward_(gateway, exchange) {}

  // Sends the request to the owner's node, and delivers the answer. Returns false, without replying, if the
  // caller should look up the owner again.
  bool try_at(const Owner& owner) {
    const auto member = gateway_.view.member(owner.node);
    if (!member) return give_up_on(owner, fmt::format("node {} has gone", owner.node.text()));
    const http::Head* head = nullptr;
    try {
      head = &forward_.ask(*member);
    } catch (const Error& error) {
      if (!http::is_server_failure(error)) throw;
      if (!forward_.can_ask()) throw;
      return give_up_on(owner, error.what(), !http::was_not_sent(error));
    }
    const bool not_here = http::find_header(head->headers, cluster::kNotHereHeader).has_value();
    const bool is_full = http::find_header(head->headers, cluster::kFullHeader).has_value();
    if (!not_here && !is_full) {
      forward_.deliver();
      return true;
    }

    const http::Response refusal = forward_.keep_answer();
    if (is_elsewhere(owner, is_full)) {
      if (forward_.can_ask()) return false;
      fail(ErrorCode::kUnavailable, "the sandbox has moved to another node; send the request again");
    }
    deliver(exchange_, refusal);
    return true;
  }

 private:
  bool is_elsewhere(const Owner& tried, bool is_full) try {
    const auto now = ask_etcd(gateway_, id_);
    return now &&
           (now->node != tried.node || (is_full && now->stored && !relocate(gateway_, id_, now->node, true)));
  } catch (const Error& error) {
    if (!cluster::is_etcd_failure(error)) throw;
    return false;
  }

  // Called when the owner's node cannot be reached. Returns false if the caller should look up the owner
  // again, because the sandbox has moved or was relocated here. Otherwise it throws. If the node may already
  // have carried out the request, the request is retried only if the sandbox is still stored.
  bool give_up_on(const Owner& tried, const std::string& reason, bool may_have_arrived = false) {
    const auto now = ask_etcd(gateway_, id_);
    if (!may_have_arrived && (!now || now->node != tried.node)) return false;
    if (now && now->stored) {
      const auto failure = relocate(gateway_, id_, now->node, false);
      if (!failure) return false;
      fail(ErrorCode::kUnavailable, "sandbox {} is stored, but {}, and {}", id_.text(), reason, *failure);
    }
    fail(ErrorCode::kUnavailable, "sandbox {} cannot answer until its node is back: {}{}", id_.text(), reason,
         tried.was_stored ? "; its last pause is the template " + cluster::ClusterRepository::tag_of(id_)
                          : "");
  }

  Gateway& gateway_;
  Exchange& exchange_;
  const vm::VmId id_;
  Forward forward_;
};

}  // namespace

void to_owner(Gateway& gateway, Exchange& exchange, std::string_view id, ErrorCode if_missing) {
  const auto parsed = vm::VmId::parse(id);
  if (auto owner = parsed ? look_up(gateway, *parsed) : std::nullopt) {
    exchange.notes.subject = id;
    OwnerRequest request(gateway, exchange, *parsed);
    for (int round = 1; owner; owner = ask_etcd(gateway, *parsed), ++round) {
      if (round > kMaxRounds) fail(ErrorCode::kUnavailable, "sandbox {} keeps moving", id);
      if (request.try_at(*owner)) return;
    }
  }
  fail(if_missing, "the sandbox '{}' was not found", id);
}

void remove_at_owner(Gateway& gateway, Exchange& exchange, const std::string& word) {
  const auto id = vm::VmId::parse(word);
  const auto owner = id ? look_up(gateway, *id) : std::nullopt;
  if (!owner || gateway.view.member(owner->node))
    return to_owner(gateway, exchange, word, ErrorCode::kNotFound);

  exchange.notes.subject = id->text();
  gateway.clients.call(*cluster::order_for(*some_members(gateway), id->text()).front(), "DELETE",
                       "/cluster/sandboxes/" + id->text(), {}, Deadline::after(kAdoptionTimeout));
  exchange.reply(204);
}

}  // namespace aenv::gateway
