#pragma once

#include <future>

#include "server/common/http_types.h"
#include "vm/model/record.h"

namespace aenv::server {

struct Node;

// Connects to the VM's agent. A VM that is asleep is woken if the node has room for it, and otherwise that is
// kOverloaded. A VM that cannot answer is kUpstreamFailed.
UniqueFd reach_agent(Node& node, const vm::VmId& id);
// Whether a sandbox could not run here because the node is full, or no longer has it, or cannot tell. A
// gateway acts on those.
bool is_about_placement(const Error& error);

// One of the agent's own jobs, whose stdin and stdout are a stream. It is killed when this object ends, and
// it ends if the VM pauses.
class GuestJob {
 public:
  // Waits end with kClientGone once `client_socket` hangs up.
  GuestJob(UniqueFd agent, std::vector<std::string> words, int client_socket);
  GuestJob(const GuestJob&) = delete;
  GuestJob& operator=(const GuestJob&) = delete;
  ~GuestJob() { cancel(); }

  http::Stream& stream() { return *stream_; }
  // Only the thread that writes may call this.
  void end_input() { input_.reset(); }
  // Kills the job. A write that another thread is waiting on then fails.
  void cancel();
  // Kills the job without waiting for it to end. Any thread may call this.
  void hang_up() const;
  [[nodiscard]] bool await_end(Deadline deadline) const;
  // Call this once the job's output has ended. Throws kUpstreamFailed unless the job succeeded.
  void check_success() const;

 private:
  UniqueFd agent_;
  UniqueFd input_;
  UniqueFd output_;
  std::unique_ptr<http::Stream> stream_;
  std::shared_future<std::optional<std::string>> failure_;
};

}  // namespace aenv::server
