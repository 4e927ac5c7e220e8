#pragma once

#include <future>

#include "server/common/http_types.h"
#include "vm/model/record.h"

namespace aenv::server {

struct Node;

// A connection to the VM's agent. A VM that is asleep is woken if the node has room for it, and otherwise
// that is a 429. A VM that cannot answer is a 502.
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

  Stream& stream() { return *stream_; }
  // Only from the thread that writes.
  void end_input() { input_.reset(); }
  // Kills it. A write that another thread is waiting on then fails.
  void cancel();
  // The same from any thread, without waiting.
  void hang_up() const;
  [[nodiscard]] bool await_end(Deadline deadline) const;
  // Once its output has ended: a 502 unless it succeeded.
  void check_success() const;

 private:
  UniqueFd agent_;
  UniqueFd input_;
  UniqueFd output_;
  std::unique_ptr<Stream> stream_;
  std::shared_future<std::optional<std::string>> failure_;
};

}  // namespace aenv::server
