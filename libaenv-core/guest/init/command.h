#pragma once

#include <map>
#include <optional>
#include <vector>

#include "guest/init/output_log.h"
#include "guest/init/spawn.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

// One command in the guest, and the clients that read it.
//
// While it has an owner, the client that ran it, its output waits for that client. A detached command runs
// freely, and the end of its output is kept for later readers.
class Command {
 public:
  static constexpr uint64_t kMaxKeptBytes = 16 * kMiB;

  // `link` takes the frames for clients, and outlives the command.
  Command(agent::CommandId id, const agent::Run& run, Process process, agent::FrameWriter& link);

  // Answers with kStarted, and sends what the mode asks for from then on.
  void attach(agent::ChannelId channel, const agent::Attach& request);
  void announce(agent::ChannelId channel, uint64_t output_offset);
  void receive(const agent::Frame& frame);
  void feed(agent::ChannelId channel, const agent::Feed& request);
  // An owner that goes away takes its command along, unless that is to outlive it.
  void close(agent::ChannelId channel);
  // Every client has gone at once, with the VM's old life.
  void lose_clients(agent::Occasion occasion);

  void signal(int number) const;
  void on_exit(int wait_status);

  // Adds what the command waits for, and returns when it next needs `advance` in any case.
  Deadline watch(std::vector<pollfd>& fds) const;
  // Moves whatever can move. `ready` is what `watch` added, after polling.
  void advance(std::span<const pollfd> ready);

  [[nodiscard]] pid_t running_pid() const { return exit_ ? 0 : process_.pid; }
  [[nodiscard]] agent::Listed describe() const;
  // Nobody can ask for it any more.
  [[nodiscard]] bool hidden() const { return role_ == Role::kAbandoned; }
  // It has ended, and nothing reads or writes its streams.
  [[nodiscard]] bool at_rest() const;
  [[nodiscard]] uint64_t kept_bytes() const { return log_.end() - log_.begin(); }

 private:
  enum class Role { kOwned, kAwaitingOwner, kDetached, kAbandoned };

  struct Reader {
    agent::AttachMode mode;
    uint64_t sent = 0;
    uint64_t taken = 0;
    uint64_t min_end = 0;  // the log's end when it attached
  };

  UniqueFd& source_of(agent::FrameType stream);
  size_t read_output(agent::FrameType stream);
  void write_input();
  void end_input();
  void resize(agent::WindowSize window) const;
  void detach();
  void enforce_timeout();
  // True once the reader has had everything.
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
  uint64_t drained_ = 0;

  std::string input_;                      // arrived, and not yet written
  std::vector<agent::ChannelId> feeders_;  // that wait for room
  uint64_t input_arrived_ = 0;
  uint64_t input_reported_ = 0;
  char last_input_ = '\n';
  bool input_ended_ = false;
  bool input_cut_ = false;  // by us, not by its owner

  Deadline timeout_ = Deadline::never();
  bool timed_out_ = false;
  std::optional<agent::Exit> exit_;
  uint64_t end_at_exit_ = 0;
};

}  // namespace aenv::guest
