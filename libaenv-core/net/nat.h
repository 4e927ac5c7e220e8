#pragma once

#include <mutex>
#include <thread>

#include "base/error.h"
#include "net/gateway.h"
#include "net/helper.h"
#include "net/uplink.h"

namespace aenv::net {

// One guest's way out: a namespace with a TAP, a filter, an uplink and a gateway. It is set up in the
// background, so that the VMM can start meanwhile. The kernel takes it down if this process is killed, except
// for the host's rules, which `remove_veths` clears. One thread uses it, and must outlive it.
class Nat {
 public:
  struct Options {
    std::string vm_id;
    Uplink uplink = Uplink::kAuto;
    Path denial_log;
    // A process whose namespace has the TAP already. Otherwise both are made.
    std::optional<pid_t> vmm;
  };

  Nat(Options options, PolicyEvaluator evaluator);
  Nat(const Nat&) = delete;
  Nat& operator=(const Nat&) = delete;
  ~Nat();

  // Call these once each, in this order. The TAP is empty if the VMM has its own.
  UniqueFd await_tap();
  void await_ready();

  [[nodiscard]] Uplink uplink() const { return uplinks_.front(); }
  // In force on return, for open connections too. It starts no process if the filter stays as it is.
  void enforce(PolicyEvaluator evaluator);

 private:
  [[nodiscard]] bool has_veth() const { return uplink() == Uplink::kVeth; }
  void start_program(const Helper& inside);
  // False if the program ended before `inside` saw the uplink come up, or `stop_fd` became readable.
  bool await_program(const Helper& inside, int stop_fd = -1);
  [[nodiscard]] Error why_program_ended() const;
  void seal_program_log();
  void restart_program_when_it_ends(const std::stop_token& stop, const Pipe& wake_up);
  void update_filter(const PolicyEvaluator& evaluator);
  void follow_host();

  const Options options_;
  std::vector<Uplink> uplinks_;  // the one in use, then those to fall back on
  UniqueFd host_changes_;
  UniqueFd namespace_;
  std::optional<Helper> opener_;
  UniqueFd program_log_;
  std::optional<Child> program_;
  std::jthread program_watcher_;  // once it runs, only it uses the two above

  std::mutex mutex_;  // for the next two, which the gateway's thread uses too
  PolicyEvaluator evaluator_;
  std::string ruleset_;
  std::optional<GuestGateway> gateway_;
};

}  // namespace aenv::net
