#pragma once

#include "base/fd.h"
#include "guest/protocol/messages.h"

namespace aenv::server {

// A conversation with the guest's agent in frames, for calls that need more than a GuestJob's stream. Output
// is confirmed as it is taken, so a slow client slows the command and fills no memory here.
class GuestChannel {
 public:
  // Waits end with kClientGone once `client_socket` hangs up.
  GuestChannel(UniqueFd agent, int client_socket);

  void send(agent::FrameType type, std::string_view payload = {});
  // Returns the next frame, which is valid until the next call, or nothing if the deadline passes. The
  // guest's refusal is thrown with the code that fits it, and the end of the connection as kUpstreamFailed.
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
