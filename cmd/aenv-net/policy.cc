#include <algorithm>

#include "base/codec.h"
#include "base/text.h"
#include "cli/guest_network.h"
#include "cli/output.h"
#include "cli/vm_options.h"
#include "net/denials.h"
#include "net/reach.h"
#include "subcommands.h"
#include "vm/ops/network_control.h"

namespace aenv::net_command {
namespace {

// One of the policies that a VM's traffic must pass.
struct NamedPolicy {
  std::string origin;
  net::Policy policy;
};

std::vector<NamedPolicy> policies_of(const vm::VmRecord& record) {
  std::vector<NamedPolicy> policies{{"vm", record.network.policy}};
  for (net::Policy& limit : limits_of(record.checkpoint))
    policies.push_back({fmt::format("snapshot {}", policies.size()), std::move(limit)});
  if (!record.network.limit.empty()) policies.push_back({"api", record.network.limit});
  return policies;
}

bool refuses_by_default(const net::Policy& policy) { return !policy.allow.empty() || denies_all(policy); }

// Returns a note that names the first policy which refuses by default and does not itself list `rule`,
// because that policy may block part of what the rule allows. Returns an empty string if there is none.
std::string narrowing_of(const net::Rule& rule, const std::vector<NamedPolicy>& policies) {
  for (const auto& [origin, policy] : policies) {
    if (refuses_by_default(policy) && std::ranges::count(policy.allow, rule) == 0)
      return fmt::format("only as far as the rules from {} allow", origin);
  }
  return {};
}

void print_table(const vm::VmRecord& record) {
  const std::vector<NamedPolicy> policies = policies_of(record);
  net::ReachCheck check(record.network.policy, limits_of(record));
  cli::Table table({"ACTION", "RULE", "FROM", "NOTE"});
  if (std::ranges::none_of(policies, refuses_by_default, &NamedPolicy::policy) &&
      !check.why_ineffective({.kind = net::Rule::Kind::kPublic})) {
    table.add({"allow", "public", "default", ""});
  }
  for (const auto& [origin, policy] : policies) {
    for (const net::Rule& rule : policy.allow) {
      const auto reason = check.why_ineffective(rule);
      table.add({reason ? "ignored" : "allow", rule.text(), origin,
                 reason ? *reason : narrowing_of(rule, policies)});
    }
    for (const net::Rule& rule : policy.deny) table.add({"deny", rule.text(), origin, ""});
  }
  table.print();
}

// An allow rule that has no effect.
struct IgnoredRule {
  std::string rule;
  std::string origin;
  std::string reason;
};

void serialize(Codec& codec, IgnoredRule& ignored) {
  codec.required("rule", ignored.rule);
  codec.required("from", ignored.origin);
  codec.required("reason", ignored.reason);
}

// What `policy --json` prints.
struct PolicyReport {
  net::Policy policy;
  net::Mode mode = net::Mode::kNone;
  std::vector<net::Policy> limits;
  std::vector<IgnoredRule> ignored;
};

void serialize(Codec& codec, PolicyReport& report) {
  net::serialize(codec, report.policy);
  codec.required("network", report.mode);
  codec.required("limits", report.limits);
  codec.optional("ignored", report.ignored);
}

PolicyReport describe(const vm::VmRecord& record) {
  PolicyReport report{
      .policy = record.network.policy, .mode = record.network.mode, .limits = limits_of(record)};
  if (record.state == vm::VmState::kRunning) report.mode = record.online ? net::Mode::kNat : net::Mode::kNone;
  net::ReachCheck check(record.network.policy, limits_of(record));
  for (const auto& [origin, policy] : policies_of(record)) {
    for (const net::Rule& rule : policy.allow) {
      if (const auto reason = has_network(record) ? check.why_ineffective(rule) : "the VM has no network")
        report.ignored.push_back({rule.text(), origin, *reason});
    }
  }
  return report;
}

void print_policy(const vm::VmRecord& record, bool as_json) {
  if (as_json) return cli::print_json(Document::of(describe(record)).json());
  if (has_network(record)) return print_table(record);
  const auto described = record.runtime.find("network");
  cli::print_line("network " + (described == record.runtime.end() ? "none" : printable(described->second)));
}

int policy(const cli::Args& args) {
  vm::PolicyChange change{
      .drop_limits = args.flag("reset"),
      .remove = with_context("--remove", [&] { return net::parse_rules(args.values("remove")); }),
      .add = cli::parse_rule_options(args)};
  if (args.flag("reset")) change.replace = vm::policy_from(args.settings());
  const vm::VmId id = cli::vm_of(args);
  const bool changes = change.replace || !change.remove.empty() || !change.add.empty();
  if (changes) change_policy(args.store(), id, change);
  if (!changes || args.flag("json")) print_policy(load_vm(args.store(), id), args.flag("json"));
  return 0;
}

int denials(const cli::Args& args) {
  const Path log = denial_log(vm::VmFolder(args.store(), cli::vm_of(args)));
  cli::JsonListing listing;
  cli::Table table({"TIME", "PROTOCOL", "NAME", "ADDRESS", "PORT", "NOTE"});
  for (const std::string& line : net::read_denials(log)) {
    const Document document = Document::parse(line, log.native());
    if (args.flag("json")) {
      listing.add(document.json());
      continue;
    }
    const auto denial = document.as<net::LoggedDenial>(log.native());
    table.add({cli::format_timestamp(denial.time), denial.protocol, denial.name.value_or("-"),
               denial.address.value_or("-"), denial.port ? std::to_string(*denial.port) : "-",
               denial.reason.value_or("")});
  }
  args.flag("json") ? listing.finish() : table.print();
  return 0;
}

}  // namespace

cli::Command policy_command() {
  return {.name = "policy",
          .summary = "Show what a guest may reach, or change it at once",
          .example =
              "aenv-net policy \"$vm\"\naenv-net policy \"$vm\" --allow public --allow host:5432\n"
              "aenv-net policy \"$vm\" --deny all",
          .operands = {cli::vm_operand()},
          .options = cli::rule_options() +
                     std::vector<cli::Option>{
                         {"--remove", "RULE", "take a rule off its list; may be repeated"},
                         {"--reset", "", "first return to the settings, and drop what snapshots passed on"},
                         cli::kJsonOption},
          .run = policy};
}

cli::Command denials_command() {
  return {.name = "denials",
          .summary = "List what a guest tried to reach and could not, oldest first",
          .example = "aenv-net denials \"$vm\" --json | jq -r '.[].name // empty' | sort -u",
          .operands = {cli::vm_operand()},
          .options = {cli::kJsonOption},
          .run = denials};
}

}  // namespace aenv::net_command
