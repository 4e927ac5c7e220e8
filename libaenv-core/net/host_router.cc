#include "net/host_router.h"

#include <sys/file.h>

#include "base/process.h"
#include "base/text.h"
#include "net/forwarding.h"
#include "net/layout.h"
#include "net/sysctl.h"

namespace aenv::net {
namespace {

constexpr std::chrono::seconds kIptablesTimeout{30};

// `borrowed` holds the links that forward only because we asked. They must not make the host a router for its
// neighbours, so new connections from them are dropped, except to ports that a container engine publishes by
// DNAT.
constexpr std::string_view kTable = R"(
table ip aenv {{
  set borrowed {{ type ifname; }}
  set same_link {{ type ifname . ifname; }}
  chain forward {{
    type filter hook forward priority -1
    # A guest's link takes 1500 bytes, and a VPN's or a cloud's may not.
    iifname "{0}*" tcp flags & (syn | rst) == syn tcp option maxseg size set rt mtu
    oifname "{0}*" ct state established,related accept
    oifname "{0}*" drop
    # Where bridges are filtered, what they switch comes by here too.
    iifname . oifname @same_link accept
    iifname @borrowed ct state new ct status & dnat == 0 drop
  }}
  chain disguise {{
    type nat hook postrouting priority 100
    ip saddr {1} masquerade
  }}
}}
)";

constexpr std::string_view kForwardRules = R"(
add rule ip filter FORWARD iifname "{0}*" ip saddr {1} accept comment "aenv"
add rule ip filter FORWARD oifname "{0}*" ip daddr {1} accept comment "aenv"
)";

// Locks the host's router against other helpers. Otherwise one that closes the last VM could remove the rules
// just after another has found them in place for a new VM. We lock this sysctl file because each network
// namespace has its own, and only the namespace's administrator can open it.
UniqueFd lock_host() {
  UniqueFd lock = open_file(sysctl_path("ipv4/route/flush"), O_WRONLY);
  if (TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX)) != 0) fail_errno("locking the host's network");
  return lock;
}

// The quoted words in the listing of a set.
std::set<std::string> elements_of(std::string_view listing) {
  std::set<std::string> elements;
  const std::vector<std::string_view> pieces = split(listing, '"');
  for (size_t i = 1; i < pieces.size(); i += 2) elements.emplace(pieces[i]);
  return elements;
}

// A link is added to the set `borrowed` before it starts to forward, so that it never routes for the host's
// neighbours.
void set_up_table_and_links(Nftables& nftables) {
  const std::set<std::string> wanted = links_without_forwarding();
  std::set<std::string> links = links_forwarding_for_us();
  links.insert(wanted.begin(), wanted.end());
  const auto listing = nftables.list("list set ip aenv borrowed");
  if (!listing || elements_of(*listing) != links) {
    std::string script = listing ? "flush set ip aenv borrowed; flush set ip aenv same_link;"
                                 : fmt::format(kTable, layout::kVethPrefix, layout::kVeths.text());
    for (const std::string& link : links) {
      script += fmt::format(
          R"(add element ip aenv borrowed {{ "{0}" }}; add element ip aenv same_link {{ "{0}" . "{0}" }};)",
          link);
    }
    nftables.run(script);
  }
  for (const std::string& link : wanted) enable_forwarding(link);
}

// The handles of our rules in iptables' chain, if there is such a chain. The rules are recognised by what
// they match, because once iptables has saved and restored them, nftables cannot read their comment.
std::optional<std::vector<std::string>> find_forward_rules(Nftables& nftables) {
  const auto chain = nftables.list("list chain ip filter FORWARD");
  if (!chain) return std::nullopt;
  std::vector<std::string> handles;
  for (const std::string_view line : split(*chain, '\n')) {
    const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
    if (has(fmt::format("\"{}*\"", layout::kVethPrefix)) && has(layout::kVeths.text()) && has(" accept "))
      handles.emplace_back(line.substr(line.rfind(' ') + 1));
  }
  return handles;
}

// Adds accept rules to iptables' own FORWARD chain. In nftables a packet must pass every table, so an accept
// in our table cannot overrule a drop there. The rules come last, after the operator's, and use only what
// iptables can read back.
void add_forward_rules(Nftables& nftables) {
  const auto handles = find_forward_rules(nftables);
  if (!handles || !handles->empty()) return;
  nftables.run(fmt::format(kForwardRules, layout::kVethPrefix, layout::kVeths.text()));
}

// Adds or removes our accept rules in iptables-legacy, which can be changed only by running its program.
void set_legacy_rules(bool wanted) {
  if (read_file_if_exists("/proc/net/ip_tables_names").value_or("").find("filter") == std::string::npos)
    return;
  std::optional<Path> program;
  for (const char* name :
       {"iptables-legacy", "/usr/sbin/iptables-legacy", "iptables", "/usr/sbin/iptables"}) {
    if (!program) program = find_program(name);
  }
  if (!program) return;
  for (const char* direction : {"-i", "-o"}) {
    const auto run = [&](const char* action) {
      return run_program(*program,
                         {"-w", action, "FORWARD", direction, fmt::format("{}+", layout::kVethPrefix), "-j",
                          "ACCEPT", "-m", "comment", "--comment", "aenv"},
                         Deadline::after(kIptablesTimeout));
    };
    if ((run("-C").status == 0) == wanted) continue;
    if (const ProgramResult result = run(wanted ? "-A" : "-D"); result.status != 0)
      fail(ErrorCode::kFailed, "{}: {}", program->native(), last_lines(result.output, 1));
  }
}

}  // namespace

void open_host_router(Nftables& nftables) {
  const UniqueFd lock = lock_host();
  set_up_table_and_links(nftables);
  add_forward_rules(nftables);
  set_legacy_rules(true);
}

void close_host_router(Nftables& nftables) {
  const UniqueFd lock = lock_host();
  if (host_has_veths()) return;
  restore_forwarding();
  set_legacy_rules(false);
  std::string script;
  for (const std::string& handle : find_forward_rules(nftables).value_or(std::vector<std::string>()))
    script += fmt::format("delete rule ip filter FORWARD handle {}\n", handle);
  if (nftables.list("list set ip aenv borrowed")) script += "delete table ip aenv\n";
  if (!script.empty()) nftables.run(script);
}

}  // namespace aenv::net
