#include "net/policy.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "net/layout.h"

namespace aenv::net {
namespace {

constexpr size_t kMaxRules = 1024;
constexpr size_t kMaxPorts = 64;
constexpr size_t kMaxNameBytes = 253;
constexpr size_t kMaxLabelBytes = 63;
constexpr std::array<std::string_view, 3> kModeNames{"none", "nat", "auto"};
// In the order of Rule::Kind.
constexpr std::array<std::string_view, 3> kKeywords{"public", "all", "host"};

// Takes ":PORT" and any brackets off the text.
uint16_t take_port(std::string_view& text) {
  std::optional<std::string_view> port;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && colon > 0 && (text.find(':') == colon || text[colon - 1] == ']')) {
    port = text.substr(colon + 1);
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  return port ? parse_port(*port) : 0;
}

}  // namespace

Mode parse_mode(std::string_view text) {
  const auto* const found = std::find(kModeNames.begin(), kModeNames.end(), to_lower(trim(text)));
  if (found == kModeNames.end())
    fail(ErrorCode::kUsage, "'{}' is not one of auto, nat, none", printable(text));
  return static_cast<Mode>(found - kModeNames.begin());
}

std::string_view to_string(Mode mode) { return kModeNames.at(static_cast<size_t>(mode)); }

std::optional<std::string> canonical_name(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  if (text.size() > kMaxNameBytes) return std::nullopt;
  const std::string name = to_lower(text);
  const std::vector<std::string_view> labels = split(name, '.');
  for (const std::string_view label : labels) {
    if (label.empty() || label.size() > kMaxLabelBytes ||
        label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string_view::npos) {
      return std::nullopt;
    }
  }
  // A name that ends in a number is an IP address, or a mistyped one.
  if (labels.back().find_first_not_of("0123456789") == std::string_view::npos) return std::nullopt;
  return name;
}

Rule Rule::parse(std::string_view text) {
  const std::string lowered = to_lower(trim(text));
  if (lowered.find("://") != std::string::npos)
    fail(ErrorCode::kUsage, "'{}' is a URL; give only its host name", printable(text));
  std::string_view target = lowered;
  Rule rule{.port = take_port(target)};
  if (const auto* const found = std::find(kKeywords.begin(), kKeywords.end(), target);
      found != kKeywords.end()) {
    rule.kind = static_cast<Kind>(found - kKeywords.begin());
  } else if (const auto range = Cidr::parse(target)) {
    rule.kind = Kind::kRange;
    rule.range = *range;
  } else {
    rule.kind = target.starts_with("*.") ? Kind::kSubdomains : Kind::kName;
    rule.name = canonical_name(target.substr(rule.kind == Kind::kSubdomains ? 2 : 0)).value_or("");
    if (rule.name.empty()) {
      fail(ErrorCode::kUsage, "'{}' is not an address, a CIDR range, NAME, *.NAME, public, host or all",
           printable(text));
    }
    if (rule.name == layout::kHostName || rule.name == "localhost")
      fail(ErrorCode::kUsage, "'{}' would match nothing; for the host's ports write host or host:PORT",
           printable(text));
  }
  return rule;
}

std::string Rule::text() const {
  std::string target;
  if (kind == Kind::kRange) {
    target = port != 0 && !range.first.is_v4() ? "[" + range.text() + "]" : range.text();
  } else if (kind == Kind::kSubdomains) {
    target = "*." + name;
  } else if (kind == Kind::kName) {
    // The final dot tells a machine named "host" from the keyword.
    target = std::count(kKeywords.begin(), kKeywords.end(), name) > 0 ? name + "." : name;
  } else {
    target = kKeywords.at(static_cast<size_t>(kind));
  }
  return port == 0 ? target : fmt::format("{}:{}", target, port);
}

Rules parse_rules(const std::vector<std::string>& words) {
  Rules rules;
  for (const std::string& word : words) {
    // An empty word is an error: otherwise an unset shell variable would give an empty allow list, which
    // allows the whole internet.
    for (const std::string_view piece : split(word, ',')) {
      add_rules(rules, {Rule::parse(piece)});
      if (rules.size() > kMaxRules) fail(ErrorCode::kUsage, "a list holds at most {} rules", kMaxRules);
    }
  }
  return rules;
}

std::vector<std::string> to_words(const Rules& rules) {
  std::vector<std::string> words;
  for (const Rule& rule : rules) words.push_back(rule.text());
  return words;
}

void add_rules(Rules& rules, const Rules& more) {
  for (const Rule& rule : more) {
    if (std::find(rules.begin(), rules.end(), rule) == rules.end()) rules.push_back(rule);
  }
}

Policy Policy::parse(const std::vector<std::string>& allow, const std::vector<std::string>& deny) {
  Policy policy{parse_rules(allow), parse_rules(deny)};
  policy.check();
  return policy;
}

void Policy::check() const {
  std::set<uint16_t> ports;
  for (const Rules* rules : {&allow, &deny}) {
    if (rules->size() > kMaxRules) fail(ErrorCode::kUsage, "a list holds at most {} rules", kMaxRules);
    for (const Rule& rule : *rules) {
      if (rule.port != 0) ports.insert(rule.port);
      if (rule.kind == Rule::Kind::kAll && rules == &allow)
        fail(ErrorCode::kUsage, "'all' can only be denied; allow public, host or a private range by name");
    }
  }
  if (ports.size() > kMaxPorts) fail(ErrorCode::kUsage, "a policy names at most {} ports", kMaxPorts);
}

bool denies_all(const Policy& policy) {
  return std::count(policy.deny.begin(), policy.deny.end(), Rule{.kind = Rule::Kind::kAll}) > 0;
}

void serialize(Codec& codec, Policy& policy) {
  std::vector<std::string> allow = to_words(policy.allow);
  std::vector<std::string> deny = to_words(policy.deny);
  codec.defaulted("allow", allow);
  codec.defaulted("deny", deny);
  if (codec.is_reading()) policy = Policy::parse(allow, deny);
}

void serialize(Codec& codec, Mode& mode) {
  codec.as_text(
      mode, [](Mode value) { return to_string(value); }, parse_mode);
}

void serialize(Codec& codec, Rule& rule) {
  codec.as_text(
      rule, [](const Rule& value) { return value.text(); }, Rule::parse);
}

}  // namespace aenv::net
