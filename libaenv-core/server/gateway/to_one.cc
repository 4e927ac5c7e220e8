#include "server/e2b/templates.h"
#include "server/gateway/forward.h"
#include "server/gateway/members.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

constexpr size_t kMaxTries = 8;

// Sends the request to the first member that can be reached, or with `until_found`, to the first that does
// not answer 404.
void to_first(Exchange& exchange, Forward& forward, const cluster::Members& members, bool until_found) {
  std::optional<http::Response> refusal;
  std::string failure;
  for (const auto& member : std::span(members).first(std::min(members.size(), kMaxTries))) {
    try {
      if (forward.ask(*member).status != 404 || !until_found || !forward.can_ask()) break;
      refusal = forward.keep_answer();
    } catch (const Error& error) {
      if (!http::is_server_failure(error)) throw;
      const bool is_harmless = http::was_not_sent(error) || exchange.head().method == "GET";
      if (!is_harmless || !forward.can_ask()) throw;
      failure = error.what();
    }
  }
  if (forward.has_answer()) return forward.deliver();
  if (!refusal) fail(ErrorCode::kUnavailable, "{}", failure);
  deliver(exchange, *refusal);
}

}  // namespace

void to_any_node(Gateway& gateway, Exchange& exchange) {
  const auto members = some_members(gateway);
  const cluster::Members ranked = gateway.placement.rank(*members, {});
  Forward forward(gateway, exchange);
  to_first(exchange, forward, ranked.empty() ? *members : ranked, false);
}

void to_named_node(Gateway& gateway, Exchange& exchange, const std::string& name) {
  const auto member = named_member(*gateway.view.members(), name);
  Forward forward(gateway, exchange);
  to_first(exchange, forward, {member}, false);
}

void to_volume(Gateway& gateway, Exchange& exchange, const std::string& name) {
  const auto member = node_of_volume(gateway, name);
  Forward forward(gateway, exchange);
  to_first(exchange, forward, {member}, false);
}

void to_builder(Gateway& gateway, Exchange& exchange, const Parameters& parameters) {
  auto word = exchange.query("template") ? exchange.query("template") : exchange.query("name");
  if (!word && !parameters.empty()) word = parameters[0];
  const bool is_in_body = !word && exchange.media_type() == "application/json";
  Forward forward(gateway, exchange, is_in_body ? Forward::Body::kJson : Forward::Body::kAny);
  if (is_in_body) word = forward.fields().text(forward.fields().has("name") ? "name" : "alias");
  // If nodes have joined or left since the build began, the build's node may no longer be first in this
  // order. A 404 therefore moves on to the next node.
  to_first(exchange, forward,
           cluster::order_for(*some_members(gateway), server::TemplateName::parse(word.value_or("")).base),
           true);
}

}  // namespace aenv::gateway
