#include "guest/init/server.h"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/error.h"
#include "guest/init/devices.h"
#include "guest/init/module_folder.h"

namespace aenv::guest {
namespace {

using agent::decode;
using agent::FrameType;

// Limits on how many ended detached commands, and how much of their output, are remembered. The oldest are
// forgotten first.
constexpr size_t kMaxEndedCommands = 1024;
constexpr uint64_t kMaxEndedOutputBytes = 4 * Command::kMaxKeptBytes;

}  // namespace

Server::Server(Options options)
    : link_(std::move(options.port)),
      listener_(std::move(options.vsock_listener)),
      apply_identity_(std::move(options.apply_identity)) {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t child;
  ::sigemptyset(&child);
  ::sigaddset(&child, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &child, nullptr);
  child_signals_ = checked_fd(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watching children");
}

void Server::serve() {
  for (;;) step();
}

void Server::step() {
  enum { kLink, kListener, kChildren };
  std::vector<pollfd> fds{
      {link_.get(), static_cast<short>(POLLIN | (writer_.pending_bytes() > 0 ? POLLOUT : 0)), 0},
      {listener_.get(), POLLIN, 0},
      {frozen_ ? -1 : child_signals_.get(), POLLIN, 0}};
  struct Watched {
    Command* command;
    size_t first, end;
  };
  std::vector<Watched> watched;
  Deadline deadline = Deadline::never();
  for (auto& [id, command] : commands_) {
    if (frozen_ || command.is_finished()) continue;
    const size_t first = fds.size();
    deadline = std::min(deadline, command.watch(fds));
    watched.push_back({&command, first, fds.size()});
  }
  poll_until(fds, deadline);

  if (fds[kChildren].revents != 0) reap();
  for (const Watched& entry : watched)
    entry.command->advance(std::span(fds).subspan(entry.first, entry.end - entry.first));
  serve_link(fds[kLink].revents);
  if (UniqueFd connection = fds[kListener].revents != 0 ? accept_vsock(listener_.get()) : UniqueFd()) {
    link_ = std::move(connection);
    reader_ = {};
    writer_ = {};
  }
  if (link_) writer_.write_to(link_.get());
  forget_old_commands();
}

void Server::serve_link(short events) {
  if ((events & ~POLLOUT) == 0) return;
  if (!reader_.read_from(link_.get())) {
    // A serial port returns end of file until the host's side is open.
    listener_ ? link_.reset() : std::this_thread::sleep_for(Milliseconds(1));
    return;
  }
  while (const auto frame = reader_.next()) {
    try {
      receive(*frame);
    } catch (const Error& error) {
      writer_.add({FrameType::kFailure, frame->channel, encode(agent::Failure{.message = error.what()})});
    }
  }
  if (frozen_) return;
  for (auto& [id, command] : commands_) {
    if (!command.is_finished()) command.advance({});
  }
}

void Server::receive(const agent::Frame& frame) {
  const auto bound = channels_.find(frame.channel);
  const auto own = bound == channels_.end() ? commands_.end() : commands_.find(bound->second);
  switch (frame.type) {
    case FrameType::kHello:
      return greet(frame);
    case FrameType::kFreeze:
      frozen_ = true;
      [[fallthrough]];
    case FrameType::kPing:
      return writer_.add({FrameType::kAnswer, frame.channel, encode(agent::Answer())});
    case FrameType::kEcho:
      return writer_.add(frame);
    case FrameType::kRun:
      return run(frame);
    case FrameType::kAttach: {
      const auto attach = decode<agent::Attach>(frame.payload);
      if (Command* command = find(attach.command, frame.channel)) {
        channels_[frame.channel] = attach.command;
        command->attach(frame.channel, attach);
      }
      return;
    }
    case FrameType::kSignal: {
      const auto signal = decode<agent::Signal>(frame.payload);
      if (signal.command == agent::CommandId{}) {
        if (own != commands_.end()) own->second.signal(static_cast<int>(signal.number));
      } else if (const Command* command = find(signal.command, frame.channel)) {
        command->signal(static_cast<int>(signal.number));
        writer_.add({FrameType::kDone, frame.channel, {}});
      }
      return;
    }
    case FrameType::kFeed:
      return feed(frame);
    case FrameType::kList:
      for (const auto& [id, command] : commands_) {
        if (!command.hidden()) writer_.add({FrameType::kListed, frame.channel, encode(command.describe())});
      }
      return writer_.add({FrameType::kDone, frame.channel, {}});
    case FrameType::kClose:
      if (own != commands_.end()) own->second.close(frame.channel);
      channels_.erase(frame.channel);
      return;
    default:
      if (own != commands_.end()) own->second.receive(frame);
  }
}

void Server::greet(const agent::Frame& frame) {
  const auto hello = decode<agent::Hello>(frame.payload);
  frozen_ = false;
  if (hello.reason != agent::HelloReason::kCarryOn) {
    channels_.clear();
    for (auto& [id, command] : commands_) command.lose_clients(hello.reason);
  }
  agent::Answer answer;
  try {
    apply_identity_(hello);
  } catch (const Error& error) {
    answer.error = error.what();
  }
  writer_.add({FrameType::kAnswer, frame.channel, encode(answer)});
}

void Server::run(const agent::Frame& frame) {
  auto request = decode<agent::Run>(frame.payload);
  std::vector<std::string> secrets = std::exchange(request.secrets, {});
  const ScopeExit forget_secrets([&] {
    for (std::string& secret : secrets) agent::wipe(secret);
    if (!secrets.empty()) reader_.wipe_taken();
  });
  if (!request.builtin && !modules_shown_) modules_shown_ = show_modules_for(request.argv);
  auto spawned = spawn(request, secrets);
  if (const auto* failure = std::get_if<agent::Failure>(&spawned)) {
    return writer_.add({FrameType::kFailure, frame.channel, encode(*failure)});
  }
  auto& process = std::get<Process>(spawned);
  process.shown_pid = system_.pid_inside(process.pid);
  if (request.builtin && !request.argv.empty() && request.argv[0] == kStartInitJob) init_job_ = process.pid;
  const agent::CommandId id{++(request.builtin ? last_job_ : last_command_)};
  Command& command =
      commands_.try_emplace(id, id, request, secrets, std::move(process), writer_).first->second;
  if (request.detached) return command.announce(frame.channel, 0);
  channels_[frame.channel] = id;
  command.attach(frame.channel, {id, agent::AttachMode::kOwn});
}

void Server::feed(const agent::Frame& frame) {
  const auto request = decode<agent::Feed>(frame.payload);
  for (auto& [id, command] : commands_) {
    if (request.pid != 0 && command.shown_pid() == static_cast<pid_t>(request.pid))
      return command.feed(frame.channel, request);
  }
  const agent::Failure failure{agent::FailureKind::kNoSuchCommand,
                               fmt::format("no command with the PID {} is running", request.pid)};
  writer_.add({FrameType::kFailure, frame.channel, encode(failure)});
}

Command* Server::find(agent::CommandId id, agent::ChannelId asker) {
  const auto found = commands_.find(id);
  if (found != commands_.end() && !found->second.hidden()) return &found->second;
  const agent::Failure failure{
      agent::FailureKind::kNoSuchCommand,
      fmt::format("no command {}; `aenv-vm ps` lists them", static_cast<uint64_t>(id))};
  writer_.add({FrameType::kFailure, asker, encode(failure)});
  return nullptr;
}

void Server::reap() {
  signalfd_siginfo signal{};
  [[maybe_unused]] const ssize_t count = ::read(child_signals_.get(), &signal, sizeof signal);
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    if (pid == init_job_) {
      init_job_ = 0;
      if (status == 0) system_.enter();
    }
    for (auto& [id, command] : commands_) {
      if (command.running_pid() == pid) command.on_exit(status);
    }
  }
}

void Server::forget_old_commands() {
  size_t count = 0;
  uint64_t bytes = 0;
  for (auto next = commands_.end(); next != commands_.begin();) {
    const auto entry = std::prev(next);
    const Command& command = entry->second;
    const bool forget = command.is_finished() && (command.hidden() || ++count > kMaxEndedCommands ||
                                                  (bytes += command.kept_bytes()) > kMaxEndedOutputBytes);
    next = forget ? commands_.erase(entry) : entry;
  }
}

}  // namespace aenv::guest
