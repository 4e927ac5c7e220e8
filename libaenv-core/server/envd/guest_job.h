#pragma once

#include <future>

#include "server/common/http_types.h"
#include "vm/model/record.h"

namespace aenv::server {

struct Node;

// Connects to the VM's agent. A VM that is asleep is woken first, which throws kOverloaded if the node has no
// room for it. A VM that cannot answer is kUpstreamFailed.
UniqueFd reach_agent(Node& node, const vm::VmId& id);
// Whether the error says that this node is full, no longer owns the sandbox, or cannot reach etcd to find
// out. These errors must reach a gateway unchanged, because it acts on them.
bool is_about_placement(const Error& error);

// One of the agent's built-in jobs, with its stdin and stdout as a stream. The job is killed when this object
// is destroyed, and it ends if the VM pauses.
class GuestJob {
 public:
  // If `client_socket` hangs up, any wait on the stream throws kClientGone.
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
