#include "net/forwarding.h"

#include <algorithm>

#include "net/layout.h"
#include "net/sysctl.h"

namespace aenv::net {
namespace {

// The kernel takes any number but 0 for "on", so we write an unusual one, and the sysctl itself records that
// we set it. That record survives a reload of the firewall. It is erased when the operator turns forwarding
// on, which writes 1 to every link.
constexpr int kEnabledByUs = 2;

std::vector<std::string> link_names() { return list_directory(sysctl_path("ipv4/conf")); }

bool is_ours(const std::string& link) { return link.starts_with(layout::kVethPrefix); }

Path forwarding_of(const std::string& link) { return Path("ipv4/conf") / link / "forwarding"; }

std::set<std::string> links_set_to(int value) {
  std::set<std::string> links;
  for (const std::string& link : link_names()) {
    const bool nftables_can_name_it = link.find_first_of("\"\\*") == std::string::npos;
    if (link != "all" && link != "default" && link != "lo" && !is_ours(link) && nftables_can_name_it &&
        sysctl_is(forwarding_of(link), value)) {
      links.insert(link);
    }
  }
  return links;
}

}  // namespace

bool host_has_veths() { return std::ranges::any_of(link_names(), is_ours); }

std::set<std::string> links_without_forwarding() { return links_set_to(0); }

std::set<std::string> links_forwarding_for_us() { return links_set_to(kEnabledByUs); }

void enable_forwarding(const std::string& name) { set_sysctl(forwarding_of(name), kEnabledByUs); }

void restore_forwarding() {
  for (const std::string& link : links_forwarding_for_us()) set_sysctl(forwarding_of(link), 0);
}

}  // namespace aenv::net
