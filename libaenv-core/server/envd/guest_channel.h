#pragma once

#include "base/fd.h"
#include "guest/protocol/messages.h"

namespace aenv::server {

// A frame-level connection to the guest's agent, for calls that need more than a GuestJob's byte stream.
// Output is acknowledged only as the caller reads it, so a slow client slows the command instead of filling
// the server's memory.
class GuestChannel {
 public:
  // If `client_socket` hangs up, any wait for the agent throws kClientGone.
  GuestChannel(UniqueFd agent, int client_socket);

  void send(agent::FrameType type, std::string_view payload = {});
  // Returns the next frame, which is valid until the next call, or nullopt if the deadline passes. A failure
  // that the agent reports is thrown with the matching ErrorCode. A closed connection is kUpstreamFailed.
  std::optional<agent::Frame> next(Deadline deadline);
  // Like `next`, but a passed deadline is kUpstreamTimeout.
  agent::Frame await(Deadline deadline);

  // The commands that are running.
  std::vector<agent::Listed> list_running(Deadline deadline);
  void feed(agent::Feed request, Deadline deadline);

 private:
  void note(const agent::Frame& frame);

  const UniqueFd agent_;
  const int client_socket_;
  agent::FrameReader reader_;
  agent::FrameWriter writer_;
  uint64_t output_taken_ = 0;
  uint64_t output_confirmed_ = 0;
};

}  // namespace aenv::server
