#pragma once

#include <vector>

#include "base/codec.h"
#include "net/address.h"

// What a guest may reach, as users write it. aenv-net(1) explains the rules, and net/policy_evaluator.h
// applies them.
namespace aenv::net {

enum class Mode {
  kNone,
  kNat,
  kAuto,  // nat if the host can provide it
};
Mode parse_mode(std::string_view text);
std::string_view to_string(Mode mode);

struct Rule {
  enum class Kind {
    kPublic,      // "public"
    kAll,         // "all", which can only be denied
    kHost,        // "host"
    kRange,       // "192.0.2.7", "10.0.0.0/8", "2001:db8::/32"
    kName,        // "example.com"
    kSubdomains,  // "*.example.com"
  };
  Kind kind = Kind::kPublic;
  Cidr range;
  std::string name;   // in lower case, without "*." or a final dot
  uint16_t port = 0;  // 0 for any

  // Parses "TARGET[:PORT]", with an IPv6 TARGET in brackets if it has a port. Anything else is kUsage.
  static Rule parse(std::string_view text);

  [[nodiscard]] bool is_about_names() const { return kind == Kind::kName || kind == Kind::kSubdomains; }
  [[nodiscard]] std::string text() const;
  bool operator==(const Rule&) const = default;
};
using Rules = std::vector<Rule>;

// Each word may hold several rules, between commas.
Rules parse_rules(const std::vector<std::string>& words);
std::vector<std::string> to_words(const Rules& rules);
// Appends each rule of `more` that `rules` lacks.
void add_rules(Rules& rules, const Rules& more);

struct Policy {
  Rules allow;  // if there are any, nothing else can be reached
  Rules deny;

  // Parses both lists, and then calls `check`.
  static Policy parse(const std::vector<std::string>& allow, const std::vector<std::string>& deny);
  // Throws kUsage if the policy allows "all", or is too large to enforce.
  void check() const;

  [[nodiscard]] bool empty() const { return allow.empty() && deny.empty(); }
  bool operator==(const Policy&) const = default;
};

// Whether the policy has "all", on every port, in its deny list.
bool denies_all(const Policy& policy);

// A host name in lower case without a final dot, or nothing if the text is not a host name.
std::optional<std::string> canonical_name(std::string_view text);

// {"allow": [RULE...], "deny": [RULE...]}. A list that is absent is empty.
void serialize(Codec& codec, Policy& policy);
void serialize(Codec& codec, Mode& mode);
void serialize(Codec& codec, Rule& rule);

}  // namespace aenv::net
