#include "cli/guest_network.h"

namespace aenv::cli {

std::vector<Option> rule_options() {
  return {
      {"--allow",
       "RULE",
       "reach only these: NAME, *.NAME, CIDR, public or host, each with an optional :PORT",
       {.words = {"public", "host"}}},
      {"--deny", "RULE", "never reach these, or all; both may be repeated", {.words = {"all", "public"}}}};
}

net::Policy parse_rule_options(const Args& args) {
  return {with_context("--allow", [&] { return net::Policy::parse(args.values("allow"), {}).allow; }),
          with_context("--deny", [&] { return net::parse_rules(args.values("deny")); })};
}

std::vector<Option> guest_network_options() {
  return std::vector<Option>{{"--net",
                              "MODE",
                              "nat, none, or auto for nat where the host can provide it (the default)",
                              {.words = {"auto", "nat", "none"}}}} +
         rule_options() +
         std::vector<Option>{{"--reset-policy", "", "inherit no network policy from the snapshot or VM"}};
}

vm::NetworkRequest parse_guest_network(const Args& args) {
  vm::NetworkRequest request{.policy = parse_rule_options(args), .reset = args.flag("reset-policy")};
  if (const auto mode = args.option("net")) request.mode = mode->as(net::parse_mode);
  if (request.mode == net::Mode::kNone && !request.policy.allow.empty())
    fail(ErrorCode::kUsage, "--allow needs a network, and --net none gives none");
  request.required = request.policy.allow;
  return request;
}

}  // namespace aenv::cli
