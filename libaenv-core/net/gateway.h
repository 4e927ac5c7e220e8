#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "base/file.h"
#include "net/denials.h"
#include "net/link_address.h"
#include "net/policy_evaluator.h"
#include "net/polling_thread.h"

namespace aenv::net {

// The helper opens these sockets inside a VM's namespace, and the supervisor serves them from outside it.
struct GatewaySockets {
  UniqueFd dns_udp;
  UniqueFd dns_tcp;
  UniqueFd proxy;
  UniqueFd packet_log;
};

// A guest's resolver, proxy and log of denials. One thread waits for work, and each query or connection gets
// a worker thread, up to a limit.
class GuestGateway {
 public:
  // `on_host_change` runs on the waiting thread when the socket `host_changes` has a notification. If it
  // throws, it is called again later.
  GuestGateway(GatewaySockets sockets, const PolicyEvaluator& evaluator, std::vector<LinkAddress> links,
               std::shared_ptr<DenialLog> log, UniqueFd host_changes, std::function<void()> on_host_change);
  GuestGateway(const GuestGateway&) = delete;
  GuestGateway& operator=(const GuestGateway&) = delete;
  // Does not wait for queries and connections in progress.
  ~GuestGateway() = default;

  // Changes the policy. On return the log holds every denial so far, and a later denial is logged even if it
  // repeats one of them.
  void set_evaluator(const PolicyEvaluator& evaluator);

 private:
  struct Shared;

  void step(int stop_fd);
  void take_query();
  void log_refused_packets();
  // Runs `work` on a thread of its own, or drops it if too many workers are running.
  template <typename Work>
  void run_on_worker(Work work);

  const std::shared_ptr<Shared> shared_;
  const UniqueFd host_changes_;
  const std::function<void()> on_host_change_;
  Deadline host_change_due_ = Deadline::never();
  // Held while packets move from the filter's socket to the log. Otherwise set_evaluator could find the
  // socket empty and return while the waiting thread holds a packet that it has not logged yet.
  std::mutex packet_log_mutex_;
  const PollingThread waiter_;
};

}  // namespace aenv::net
