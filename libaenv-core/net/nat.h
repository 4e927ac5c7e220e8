#pragma once

// net/ gives a guest its network, and confines the guest to a policy. policy.h is the rules as users write
// them, and policy_evaluator.h decides what they permit. Three things enforce the policy: the packet filter
// (ruleset.h), and the DNS resolver and TCP proxy that gateway.h runs. Namespaces and nftables are changed
// only in the program aenv-net-helper (helper.h). link_relay.h carries a guest's links to other VMs, whereas
// links.h is about the kernel's network devices. address.h and tcp.h are plain IP addresses and sockets, for
// anyone's use.
//
// This file puts the parts together for one VM.

#include <mutex>
#include <thread>

#include "base/error.h"
#include "net/gateway.h"
#include "net/helper.h"
#include "net/link_relay.h"
#include "net/uplink.h"

namespace aenv::net {

// One guest's network: a namespace with a TAP, a packet filter, an uplink to the host and a gateway. It is
// set up in the background, so that the VMM can start meanwhile. If this process is killed, the kernel takes
// down everything but the host's firewall rules, which `remove_veths` clears. Only one thread may use a Nat,
// and that thread must outlive it, since the child processes die with the thread that started them.
class Nat {
 public:
  struct Options {
    std::string vm_id;
    Uplink uplink = Uplink::kAuto;
    Path denial_log;
    Path console_log;
    // A network namespace that has the TAP already. Without it, a namespace and a TAP are made.
    std::optional<Path> existing_namespace;
    std::vector<LinkRoute> links;
    // The guest reaches nothing but its links, whatever `uplink` and the policy say.
    bool links_only = false;
  };

  Nat(Options options, PolicyEvaluator evaluator);
  Nat(const Nat&) = delete;
  Nat& operator=(const Nat&) = delete;
  ~Nat();

  // Call these once each, in this order. The TAP is empty if the VMM has its own.
  UniqueFd await_tap();
  void await_ready();

  [[nodiscard]] Uplink uplink() const { return uplinks_.front(); }
  // The namespace, or -1 if it has not been made yet.
  [[nodiscard]] int network_namespace() const { return namespace_.get(); }
  // Applies a new policy. It is in force on return, for open connections too. No helper is started if the
  // packet filter stays the same.
  void enforce(PolicyEvaluator evaluator);

 private:
  [[nodiscard]] bool has_veth() const { return uplink() == Uplink::kVeth; }
  [[nodiscard]] bool needs_program() const { return !has_veth() && !options_.links_only; }
  [[nodiscard]] std::string ruleset_for(const PolicyEvaluator& evaluator) const;
  void start_program(const Helper& inside);
  // Waits for the uplink's program, pasta or slirp4netns. Returns false if the program ended, or `stop_fd`
  // became readable, before the helper `inside` saw the uplink come up.
  bool await_program(const Helper& inside, int stop_fd = -1);
  [[nodiscard]] Error why_program_ended() const;
  void seal_program_log();
  void restart_program_when_it_ends(const std::stop_token& stop, const Pipe& wake_up);
  void update_filter(const PolicyEvaluator& evaluator);
  void on_host_address_change();

  const Options options_;
  std::vector<Uplink> uplinks_;  // the uplink in use, then those to fall back on
  UniqueFd host_changes_;
  UniqueFd namespace_;
  std::optional<Helper> opener_;
  UniqueFd program_log_;
  std::optional<Child> program_;
  std::jthread program_watcher_;  // once this thread runs, no other uses program_ and program_log_

  // Guards the next two members. `enforce` and the gateway's thread, which reacts to the host's addresses,
  // both replace the filter. Without the lock, the gateway's thread could install a policy that `enforce` has
  // just replaced.
  std::mutex mutex_;
  PolicyEvaluator evaluator_;
  std::string ruleset_;
  std::optional<GuestGateway> gateway_;
  std::optional<LinkRelay> link_relay_;
};

}  // namespace aenv::net
