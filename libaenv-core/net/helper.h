#pragma once

#include <vector>

#include "base/json_fwd.h"
#include "net/uplink.h"

// aenv-net-helper enters namespaces and loads libnftables, so that no other program has to. It does one job,
// which it takes from descriptor 3:
//
//   {"do": "open", "rules": SCRIPT, "uplink": "veth" | "program" | "none", "link": NAME,
//    "in_user_namespace": BOOLEAN}
//       makes a VM's namespace, or furnishes the one that is sent along. It replies once with the namespace
//       and, if it made one, the TAP; and again with the GatewaySockets once packets can pass.
//   {"do": "reconnect", "in_user_namespace": BOOLEAN}
//       enters the namespace that is sent along, and replies. An uplink can then be started for its PID, and
//       it replies again once that is up.
//   {"do": "filter", "rules": SCRIPT}    replaces the filter of the namespace that is sent along
//   {"do": "route"}                      looks over the host's router
//   {"do": "close", "links": [NAME...]}  removes veths, and the host's router after the last
namespace aenv::net {

constexpr int kHelperSocketFd = 3;

// One run of the helper, which ends with the calling thread.
class Helper {
 public:
  explicit Helper(const Json& job, int network_namespace = -1);

  // Waits for the next reply, and returns its descriptors or throws its error.
  std::vector<UniqueFd> await();
  // Polls readable when there is one.
  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  // After the last reply. The kernel takes milliseconds to let go of a process that has changed a filter, and
  // this waits for that on another thread.
  void dismiss();

 private:
  UniqueFd socket_;
  std::optional<Child> process_;
};

// For a job with one reply.
void run_helper(const Json& job, int network_namespace = -1);

// Throws unless a namespace for a veth can be made and filtered. It changes nothing on the host.
void try_namespace();

// The host's end of a VM's veth.
std::string veth_name(std::string_view vm_id);
// Returns when these are gone, and with the host's last all our rules.
void remove_veths(const std::vector<std::string>& names);

}  // namespace aenv::net
