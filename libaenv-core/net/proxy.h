#pragma once

#include <list>
#include <memory>

#include "net/denials.h"
#include "net/greeting.h"
#include "net/lookups.h"

namespace aenv::net {

// Relays the TCP connections that the packet filter diverts to it, connecting from the host's own namespace.
// It connects to the address that the guest chose if the policy allows that address. Otherwise it resolves
// the server's name itself. Any thread may use this class.
class Proxy {
 public:
  Proxy(std::shared_ptr<const PolicyEvaluator> evaluator, DenialLog& log, const Lookups& lookups)
      : log_(log), lookups_(lookups), evaluator_(std::move(evaluator)) {}

  [[nodiscard]] std::shared_ptr<const PolicyEvaluator> evaluator() const;
  // Changes the policy, and ends the open connections that the new policy forbids.
  void set_evaluator(std::shared_ptr<const PolicyEvaluator> evaluator);

  // Returns when the connection has ended. SIGPIPE must be blocked.
  void serve(UniqueFd guest);

 private:
  struct Connection {
    Destination destination;
    std::string claimed_name;
    int guest;
    int server;
  };

  Greeting identify(int guest, const Endpoint& chosen, std::string& first_bytes) const;
  void relay_connection(const Connection& connection, std::string_view first_bytes);

  DenialLog& log_;
  const Lookups& lookups_;
  // Guards the next two members. A connection is checked and listed without releasing the mutex in between,
  // so a change of policy either refuses the connection or finds it in the list and ends it.
  mutable std::mutex mutex_;
  std::shared_ptr<const PolicyEvaluator> evaluator_;
  std::list<Connection> connections_;
};

}  // namespace aenv::net
