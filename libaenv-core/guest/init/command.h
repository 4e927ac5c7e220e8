#pragma once

#include <map>
#include <optional>
#include <vector>

#include "guest/init/masked_output.h"
#include "guest/init/output_log.h"
#include "guest/init/spawn.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

// One command in the guest, and the clients that read it.
//
// A command is in one of four roles. It is kOwned while the client that ran it, its owner, is connected, and
// its output then waits for that client to take it. After the VM resumes it is kAwaitingOwner, until the
// owner attaches again or a grace period ends. A kDetached command runs freely, and the end of its output is
// kept for later readers. A kAbandoned command has lost its owner for good: it is killed if it still runs,
// and no client can ask for it.
class Command {
 public:
  static constexpr uint64_t kMaxKeptBytes = 16 * kMiB;

  // `link` takes the frames for clients, and outlives the command.
  Command(agent::CommandId id, const agent::Run& run, const std::vector<std::string>& secrets,
          Process process, agent::FrameWriter& link);

  // Adds a client as a reader. Answers with kStarted, and sends what the mode asks for from then on.
  void attach(agent::ChannelId channel, const agent::Attach& request);
  void announce(agent::ChannelId channel, uint64_t output_offset);
  void receive(const agent::Frame& frame);
  void feed(agent::ChannelId channel, const agent::Feed& request);
  // A client has closed its channel. If it was the owner, the command is killed, unless it is to outlive its
  // client.
  void close(agent::ChannelId channel);
  // Forgets every client, because the VM has been resumed or cloned and the old connections are gone.
  void lose_clients(agent::HelloReason reason);

  void signal(int number) const;
  void on_exit(int wait_status);

  // Adds the descriptors that the command waits for to `fds`. Returns the time by which `advance` must be
  // called even if none of them is ready.
  Deadline watch(std::vector<pollfd>& fds) const;
  // Passes on input and output, and enforces timeouts. `ready` is what `watch` added, after polling.
  void advance(std::span<const pollfd> ready);

  [[nodiscard]] pid_t running_pid() const { return exit_ ? 0 : process_.pid; }
  [[nodiscard]] pid_t shown_pid() const { return exit_ ? 0 : process_.shown_pid; }
  [[nodiscard]] agent::Listed describe() const;
  // Whether clients can no longer list the command or attach to it.
  [[nodiscard]] bool hidden() const { return role_ == Role::kAbandoned; }
  // Whether the command has exited, and nothing reads or writes its streams any more.
  [[nodiscard]] bool is_finished() const;
  [[nodiscard]] uint64_t kept_bytes() const { return log_.end() - log_.begin(); }

 private:
  enum class Role { kOwned, kAwaitingOwner, kDetached, kAbandoned };

  struct Reader {
    agent::AttachMode mode;
    uint64_t sent = 0;
    uint64_t taken = 0;
    uint64_t min_end = 0;  // the log's end when the reader attached
  };

  UniqueFd& source_of(agent::FrameType stream);
  size_t read_output(agent::FrameType stream);
  void write_input();
  void end_input();
  void resize(agent::WindowSize window) const;
  void detach();
  void enforce_timeout();
  // Sends a reader the output that is due to it. Returns true once the reader has had everything.
  bool serve(agent::ChannelId channel, Reader& reader);

  const agent::CommandId id_;
  std::vector<std::string> argv_;
  const bool has_terminal_;
  const bool builtin_;
  const bool outlives_client_;
  std::string note_;
  Process process_;
  agent::FrameWriter& link_;

  Role role_;
  std::optional<agent::ChannelId> owner_;
  uint64_t owner_taken_ = 0;
  Deadline owner_due_ = Deadline::never();
  std::map<agent::ChannelId, Reader> readers_;
  OutputLog log_;
  std::optional<MaskedOutput> masked_;  // it holds the secrets, so it goes once no more output can come
  uint64_t drained_ = 0;

  std::string input_;                      // arrived, and not yet written
  std::vector<agent::ChannelId> feeders_;  // channels whose kFeed is answered once input_ has room
  uint64_t input_arrived_ = 0;
  uint64_t input_reported_ = 0;
  char last_input_ = '\n';
  bool input_ended_ = false;
  bool input_cut_ = false;  // we ended the input, because the owner was gone

  Deadline timeout_ = Deadline::never();
  bool timed_out_ = false;
  std::optional<agent::Exit> exit_;
  uint64_t end_at_exit_ = 0;
};

}  // namespace aenv::guest
