#pragma once

#include <vector>

#include "base/codec.h"
#include "net/uplink.h"

// aenv-net-helper enters namespaces and loads libnftables, so that no other program has to. It does one job,
// which it takes from descriptor 3:
//
//   {"do": "open", "rules": SCRIPT, "uplink": "veth" | "program" | "none", "link": NAME,
//    "in_user_namespace": BOOLEAN, "linked": [ADDRESS...]}
//       makes a VM's namespace, or sets up the one that is sent along. It replies once with the namespace
//       and, if it made one, the TAP; and again with the GatewaySockets once packets can pass. If the VM
//       has links to other VMs, at the `linked` addresses, the second reply ends with their TUN and listener.
//   {"do": "reconnect", "in_user_namespace": BOOLEAN}
//       enters the namespace that is sent along, and replies. An uplink can then be started for its PID, and
//       it replies again once that is up.
//   {"do": "filter", "rules": SCRIPT}    replaces the filter of the namespace that is sent along
//   {"do": "route"}                      adds what is missing from the host's router
//   {"do": "close", "links": [NAME...]}  removes veths, and the host's router after the last
namespace aenv::net {

constexpr int kHelperSocketFd = 3;

// The message that starts a job. Each action uses only the members that the list above gives it.
struct HelperJob {
  static constexpr const char* kOpen = "open";
  static constexpr const char* kReconnect = "reconnect";
  static constexpr const char* kFilter = "filter";
  static constexpr const char* kRoute = "route";
  static constexpr const char* kClose = "close";

  // This is a string and not an enum because a supervisor may start a helper of another release, whose error
  // must be able to name an action that it does not know.
  std::string action;
  std::string rules;
  std::string uplink;
  std::string link;
  bool in_user_namespace = false;
  std::vector<std::string> links;
  std::vector<std::string> linked;
};
void serialize(Codec& codec, HelperJob& job);

// One helper process, doing one job. The kernel kills it when the thread that started it ends.
class Helper {
 public:
  explicit Helper(const HelperJob& job, int network_namespace = -1);

  // Waits for the next reply, and returns its descriptors or throws its error.
  std::vector<UniqueFd> await();
  // This socket polls readable when a reply has arrived.
  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  // Call it after the last reply. The kernel takes milliseconds to tear down a process that has changed a
  // filter, so this reaps the helper on another thread.
  void dismiss();

 private:
  UniqueFd socket_;
  std::optional<Child> process_;
};

// Runs a job that has one reply, and waits for it.
void run_helper(const HelperJob& job, int network_namespace = -1);

// Throws unless a namespace for a veth can be made and filtered. It changes nothing on the host.
void try_namespace();

// The name of the host's end of a VM's veth.
std::string veth_name(std::string_view vm_id);
// Removes these veths, and waits until they are gone. If the host then has none of ours left, our firewall
// rules are removed too.
void remove_veths(const std::vector<std::string>& names);

}  // namespace aenv::net
