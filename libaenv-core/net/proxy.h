#pragma once

#include <list>
#include <memory>

#include "net/denials.h"
#include "net/greeting.h"
#include "net/lookups.h"

namespace aenv::net {

// Carries the connections that the filter diverts. It connects from the host's own namespace, and to an
// address that it has resolved itself unless the policy allows the one that the guest chose. Any thread may
// call.
class Proxy {
 public:
  Proxy(std::shared_ptr<const PolicyEvaluator> evaluator, DenialLog& log, const Lookups& lookups)
      : log_(log), lookups_(lookups), evaluator_(std::move(evaluator)) {}

  [[nodiscard]] std::shared_ptr<const PolicyEvaluator> evaluator() const;
  // Also ends the connections that the new one forbids.
  void set_judge(std::shared_ptr<const PolicyEvaluator> evaluator);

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
  void carry(const Connection& connection, std::string_view first_bytes);

  DenialLog& log_;
  const Lookups& lookups_;
  mutable std::mutex mutex_;
  std::shared_ptr<const PolicyEvaluator> evaluator_;
  std::list<Connection> connections_;
};

}  // namespace aenv::net
