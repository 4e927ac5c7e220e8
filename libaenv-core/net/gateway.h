#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "net/policy_evaluator.h"

namespace aenv::net {

// Made inside a VM's namespace, and served from outside it.
struct GatewaySockets {
  UniqueFd dns_udp;
  UniqueFd dns_tcp;
  UniqueFd proxy;
  UniqueFd packet_log;
};

// A guest's resolver, proxy and log of denials. One thread waits for work, and each query or connection gets
// another, up to a limit.
class GuestGateway {
 public:
  // `on_host_change` runs on that one thread once `host_changes` has a notification, and again later if it
  // throws.
  GuestGateway(GatewaySockets sockets, const PolicyEvaluator& evaluator, Path denial_log,
               UniqueFd host_changes, std::function<void()> on_host_change);
  GuestGateway(const GuestGateway&) = delete;
  GuestGateway& operator=(const GuestGateway&) = delete;
  // Does not wait for queries and connections in progress.
  ~GuestGateway();

  // On return the log holds all that was refused so far, and takes no later denial for a repeat.
  void set_judge(const PolicyEvaluator& evaluator);

 private:
  struct Shared;

  void step();
  void take_query();
  void log_refused_packets();
  // Runs `work` on a thread of its own, unless there are too many.
  template <typename Work>
  void hand_off(Work work);

  const std::shared_ptr<Shared> shared_;
  const UniqueFd host_changes_;
  const std::function<void()> on_host_change_;
  Deadline host_change_due_ = Deadline::never();
  std::mutex packet_log_mutex_;  // so that no packet is between the socket and the log when set_judge returns
  Pipe stop_ = make_pipe();
  std::thread waiter_;
};

}  // namespace aenv::net
