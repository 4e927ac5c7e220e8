#pragma once

#include <functional>
#include <map>

#include "guest/init/command.h"
#include "guest/init/init_system.h"

namespace aenv::guest {

// The agent: serves the host's requests and reaps every process, on one thread.
class Server {
 public:
  struct Options {
    // Set one of these two: a serial port, which stays open, or a vsock listener, to which the host connects
    // anew after each freeze.
    UniqueFd port;
    UniqueFd vsock_listener;
    std::function<void(const agent::Hello&)> apply_identity;
  };

  explicit Server(Options options);
  [[noreturn]] void serve();

 private:
  void step();
  void serve_link(short events);
  void receive(const agent::Frame& frame);
  void greet(const agent::Frame& frame);
  void run(const agent::Frame& frame);
  void feed(const agent::Frame& frame);
  Command* find(agent::CommandId id, agent::ChannelId asker);
  void reap();
  void forget_old_commands();

  UniqueFd link_;
  const UniqueFd listener_;
  const std::function<void(const agent::Hello&)> apply_identity_;
  UniqueFd child_signals_;
  agent::FrameReader reader_;
  agent::FrameWriter writer_;
  bool frozen_ = true;  // it starts frozen, until the first kHello
  uint64_t last_command_ = 0;
  uint64_t last_job_ =
      uint64_t{1} << 32;  // built-in jobs are numbered apart, so that users' commands count from 1
  std::map<agent::CommandId, Command> commands_;
  std::map<agent::ChannelId, agent::CommandId> channels_;
  bool modules_shown_ = false;
  InitSystem system_;
  pid_t init_job_ = 0;  // the job start-init, while it runs
};

}  // namespace aenv::guest
