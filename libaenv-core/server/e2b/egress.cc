#include "server/e2b/egress.h"

#include <algorithm>

namespace aenv::server {
namespace {

constexpr const char* kEverything = "0.0.0.0/0";
constexpr size_t kMaxListEntries = 1024;

net::Rules parse_list(const char* field, const std::vector<std::string>& words, bool with_names) {
  if (words.size() > kMaxListEntries)
    fail(ErrorCode::kUsage, "{}: a list holds at most {} rules", field, kMaxListEntries);
  net::Rules rules;
  for (const std::string& word : words) {
    const net::Rule rule = with_context(field, [&] { return net::Rule::parse(word); });
    if (rule.port != 0 || !(rule.kind == net::Rule::Kind::kRange || (with_names && rule.is_about_names())))
      fail(ErrorCode::kUsage, "{}: '{}' is not an address{}", field, word,
           with_names ? ", a range or a domain" : " or a range");
    net::add_rules(rules, {rule});
  }
  return rules;
}

}  // namespace

vm::Egress parse_egress(const JsonFields& network, std::optional<bool> internet) {
  network.refuse_unsupported({"rules", "egressProxy", "dnsServers", "httpsPorts"});
  return {network.texts("allowOut"), network.texts("denyOut"), internet};
}

net::Policy to_limit(const vm::Egress& egress) {
  const net::Rule everything = net::Rule::parse(kEverything);
  net::Policy limit{parse_list("allowOut", egress.allow, true), parse_list("denyOut", egress.deny, false)};
  if (egress.internet == false || std::ranges::count(limit.deny, everything) > 0) {
    limit.deny = limit.allow.empty() ? net::Rules{{.kind = net::Rule::Kind::kAll}} : net::Rules();
  } else {
    if (std::ranges::any_of(limit.allow, &net::Rule::is_about_names))
      fail(ErrorCode::kUsage, "allowOut can hold domains only if denyOut holds {}", kEverything);
    std::erase_if(limit.deny, [&](const net::Rule& denied) {
      return std::ranges::any_of(limit.allow, [&](const net::Rule& allowed) {
        return allowed.range.bits <= denied.range.bits && allowed.range.contains(denied.range.first);
      });
    });
    if (limit.deny.empty()) return {};
    if (!limit.allow.empty()) net::add_rules(limit.allow, {everything});
  }
  limit.check();
  return limit;
}

}  // namespace aenv::server
