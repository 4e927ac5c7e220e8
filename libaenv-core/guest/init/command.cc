#include "guest/init/command.h"

#include <sys/ioctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/error.h"

namespace aenv::guest {
namespace {

using agent::AttachMode;
using agent::FrameType;

// How long output waits for its client after the VM resumes.
constexpr std::chrono::seconds kOwnerGrace{60};
// From SIGTERM to SIGKILL, for a command that has timed out.
constexpr std::chrono::seconds kKillGrace{2};
// How much is read from a terminal when its command exits. It is more than a terminal's buffers hold.
constexpr int kTerminalBacklogBytes = 128 * kKiB;
constexpr size_t kMaxListedArgumentBytes = 4096;
constexpr char kEndOfFile = '\x04';

}  // namespace

Command::Command(agent::CommandId id, const agent::Run& run, const std::vector<std::string>& secrets,
                 Process process, agent::FrameWriter& link)
    : id_(id),
      has_terminal_(run.has_terminal),
      builtin_(run.builtin),
      outlives_client_(run.outlives_client),
      note_(run.note),
      process_(std::move(process)),
      link_(link),
      role_(run.detached ? Role::kDetached : Role::kOwned),
      masked_(std::in_place, secrets, log_) {
  if (run.timeout_ms != 0) timeout_ = Deadline::after(Milliseconds(run.timeout_ms));
  size_t room = kMaxListedArgumentBytes;
  for (auto word = run.argv.begin(); word != run.argv.end() && room > 0; ++word) {
    argv_.push_back(word->substr(0, room));
    room -= std::min(room, word->size() + 1);
  }
}

void Command::announce(agent::ChannelId channel, uint64_t output_offset) {
  const agent::Started started{id_, static_cast<uint32_t>(process_.shown_pid), output_offset, input_arrived_};
  link_.add({FrameType::kStarted, channel, encode(started)});
}

void Command::attach(agent::ChannelId channel, const agent::Attach& request) {
  const bool draining = request.mode == AttachMode::kDrain;
  const AttachMode mode = draining ? AttachMode::kLog : request.mode;
  if (draining) log_.forget_before(drained_);
  const uint64_t wanted = draining ? std::exchange(drained_, log_.end()) : request.output_offset;
  const uint64_t offset = mode == AttachMode::kWait ? 0 : std::clamp(wanted, log_.begin(), log_.end());
  const uint64_t taken = offset - std::min(offset, request.output_offset - request.output_taken);
  if (mode == AttachMode::kOwn) {
    if (input_cut_) {
      fail(ErrorCode::kFailed,
           "command {} went on without its input, since we came back too long after the VM resumed",
           static_cast<uint64_t>(id_));
    }
    role_ = Role::kOwned;
    owner_ = channel;
    owner_taken_ = taken;
    owner_due_ = Deadline::never();
    input_reported_ = 0;
  }
  announce(channel, offset);
  readers_[channel] = {.mode = mode, .sent = offset, .taken = taken, .min_end = log_.end()};
}

void Command::receive(const agent::Frame& frame) {
  if (frame.type == FrameType::kOutputTaken) {
    const auto reader = readers_.find(frame.channel);
    if (reader == readers_.end()) return;
    const uint64_t offset = agent::decode<agent::Taken>(frame.payload).offset;
    reader->second.taken = std::clamp(offset, reader->second.taken, reader->second.sent);
    if (frame.channel == owner_) log_.forget_before(owner_taken_ = reader->second.taken);
  }
  if (frame.channel != owner_) return;
  if (frame.type == FrameType::kStdin && !frame.payload.empty()) {
    input_ += frame.payload;
    input_arrived_ += frame.payload.size();
    last_input_ = frame.payload.back();
  } else if (frame.type == FrameType::kStdinEnd) {
    end_input();
  } else if (frame.type == FrameType::kResize) {
    resize(agent::decode<agent::WindowSize>(frame.payload));
  } else if (frame.type == FrameType::kCloseOutput) {
    source_of(agent::decode<agent::CloseOutput>(frame.payload).stream).reset();
    if (has_terminal_) process_.input.reset();  // this hangs the terminal up
  }
}

void Command::feed(agent::ChannelId channel, const agent::Feed& request) {
  // A client that waits for each kDone adds at most one frame to a full input_. The size limit is for clients
  // that do not wait.
  const bool takes_input = process_.input && !input_ended_ && input_.size() < kMaxKeptBytes;
  if ((!request.input.empty() && !takes_input) || (request.ends_input && has_terminal_)) {
    const agent::Failure failure{agent::FailureKind::kTakesNoInput,
                                 request.ends_input
                                     ? "a terminal's input has no end; send it Ctrl-D"
                                     : "the command's input is closed, full, or was never opened"};
    return link_.add({FrameType::kFailure, channel, encode(failure)});
  }
  input_ += request.input;
  if (request.ends_input) end_input();
  if (request.window.rows != 0) resize(request.window);
  if (request.signal != 0) signal(static_cast<int>(request.signal));
  request.input.empty() ? link_.add({FrameType::kDone, channel, {}}) : feeders_.push_back(channel);
  input_arrived_ += request.input.size();
}

void Command::resize(agent::WindowSize window) const {
  const winsize size{window.rows, window.columns, 0, 0};
  if (has_terminal_) ::ioctl(process_.output.get(), TIOCSWINSZ, &size);
}

void Command::end_input() {
  // A terminal's input can be ended only with Ctrl-D. After an unfinished line two are needed, since the
  // first only completes the line.
  if (!std::exchange(input_ended_, true) && has_terminal_)
    input_.append(last_input_ == '\n' ? 1 : 2, kEndOfFile);
}

void Command::close(agent::ChannelId channel) {
  readers_.erase(channel);
  if (channel != owner_) return;
  owner_.reset();
  if (outlives_client_ && !exit_) return detach();
  role_ = Role::kAbandoned;
  // Kill the command before closing its input, or it might take a truncated input for a complete one.
  signal(SIGKILL);
  process_.input.reset();
}

void Command::lose_clients(agent::HelloReason reason) {
  readers_.clear();
  feeders_.clear();
  owner_.reset();
  if (role_ != Role::kOwned && role_ != Role::kAwaitingOwner) return;
  if (reason == agent::HelloReason::kResumed && !outlives_client_) {
    role_ = Role::kAwaitingOwner;
    owner_due_ = Deadline::after(kOwnerGrace);
  } else {
    detach();
  }
}

void Command::detach() {
  owner_due_ = Deadline::never();
  role_ = builtin_ && !outlives_client_ ? Role::kAbandoned : Role::kDetached;
  if (outlives_client_) return;
  if (builtin_) signal(SIGKILL);
  if (has_terminal_) return;
  input_cut_ = process_.input && !input_ended_;
  end_input();
}

void Command::signal(int number) const {
  // A builtin may not have made its process group yet.
  if (!exit_ && ::kill(-process_.pid, number) != 0) ::kill(process_.pid, number);
}

void Command::on_exit(int wait_status) {
  if (timed_out_) signal(SIGKILL);  // kills the rest of its process group
  // All that the command wrote is in the pipes by now. Read only what is there now, since its children may
  // hold the pipes open and keep writing for ever.
  for (const FrameType stream : {FrameType::kStdout, FrameType::kStderr}) {
    int backlog = kTerminalBacklogBytes;
    if (!has_terminal_ && ::ioctl(source_of(stream).get(), FIONREAD, &backlog) != 0) continue;
    while (backlog > 0) {
      const size_t count = read_output(stream);
      backlog = count == 0 ? 0 : backlog - static_cast<int>(count);
    }
  }
  for (const FrameType stream : {FrameType::kStdout, FrameType::kStderr}) masked_->finish(stream);
  const int status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
  exit_ = {static_cast<uint32_t>(status), timed_out_,
           WIFSIGNALED(wait_status) ? static_cast<uint32_t>(WTERMSIG(wait_status)) : 0};
  note_ = std::string();
  process_.secrets.reset();
  end_at_exit_ = log_.end();
  timeout_ = Deadline::never();
  process_.input.reset();
}

Deadline Command::watch(std::vector<pollfd>& fds) const {
  const bool paced = role_ == Role::kOwned || role_ == Role::kAwaitingOwner;
  if (!paced || log_.end() - owner_taken_ < agent::kWindowBytes) {
    if (process_.output) fds.push_back({process_.output.get(), POLLIN, 0});
    if (process_.errors) fds.push_back({process_.errors.get(), POLLIN, 0});
  }
  if (process_.input && !input_.empty()) fds.push_back({process_.input.get(), POLLOUT, 0});
  return std::min({timeout_, owner_due_, masked_ ? masked_->due() : Deadline::never()});
}

void Command::advance(std::span<const pollfd> ready) {
  for (const pollfd& entry : ready) {
    if (entry.revents == 0) continue;
    if (entry.fd == process_.output.get()) read_output(FrameType::kStdout);
    if (entry.fd == process_.errors.get()) read_output(FrameType::kStderr);
    if (entry.fd == process_.input.get() && (entry.revents & (POLLHUP | POLLERR)) != 0)
      process_.input.reset();
  }
  if (exit_ && !process_.output && !process_.errors) masked_.reset();
  if (masked_) masked_->release_if_due();
  write_input();
  if (!process_.input || input_.size() < agent::kWindowBytes) {
    for (const agent::ChannelId feeder : std::exchange(feeders_, {}))
      link_.add({FrameType::kDone, feeder, {}});
  }
  if (timeout_ != Deadline::never() && timeout_.passed()) enforce_timeout();
  if (owner_due_ != Deadline::never() && owner_due_.passed()) detach();
  for (auto reader = readers_.begin(); reader != readers_.end();) {
    reader = serve(reader->first, reader->second) ? readers_.erase(reader) : std::next(reader);
  }
  if (role_ == Role::kAbandoned) log_.forget_before(log_.end());
  if (role_ == Role::kDetached) log_.keep_last(kMaxKeptBytes);
}

UniqueFd& Command::source_of(FrameType stream) {
  return stream == FrameType::kStdout ? process_.output : process_.errors;
}

size_t Command::read_output(FrameType stream) {
  UniqueFd& source = source_of(stream);
  if (!source) return 0;
  std::array<char, agent::kMaxDataBytes> buffer;
  const ssize_t count = ::read(source.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      source.reset();
      masked_->finish(stream);
    }
    return 0;
  }
  masked_->append(stream, {buffer.data(), static_cast<size_t>(count)});
  return static_cast<size_t>(count);
}

// Input for a command that has closed its end is not reported as taken, which stops the client from reading
// more.
void Command::write_input() {
  if (!process_.input) return;
  if (!input_.empty()) {
    const ssize_t count = ::write(process_.input.get(), input_.data(), input_.size());
    if (count > 0) input_.erase(0, static_cast<size_t>(count));
    if (count < 0 && errno != EAGAIN && errno != EINTR) process_.input.reset();
  }
  if (input_ended_) {
    if (input_.empty() && !has_terminal_) process_.input.reset();
  } else if (const uint64_t taken = input_arrived_ - input_.size();
             owner_ && taken - input_reported_ >= agent::kWindowBytes / 4) {
    link_.add({FrameType::kStdinTaken, *owner_, encode(agent::Taken{input_reported_ = taken})});
  }
}

void Command::enforce_timeout() {
  signal(timed_out_ ? SIGKILL : SIGTERM);
  timeout_ = timed_out_ ? Deadline::never() : Deadline::after(kKillGrace);
  timed_out_ = true;
}

bool Command::serve(agent::ChannelId channel, Reader& reader) {
  const bool only_so_far = reader.mode == AttachMode::kLog;
  if (reader.mode != AttachMode::kWait) {
    const uint64_t end = only_so_far ? reader.min_end
                         : exit_     ? std::max(end_at_exit_, reader.min_end)
                                     : log_.end();
    if (reader.sent < std::min(end, log_.begin())) {
      reader.taken += log_.begin() - reader.sent;
      announce(channel, reader.sent = log_.begin());
    }
    while (reader.sent < end && reader.sent - reader.taken < agent::kWindowBytes) {
      const OutputLog::Piece piece = log_.at(reader.sent);
      const std::string_view bytes = piece.bytes.substr(0, end - reader.sent);
      link_.add({piece.stream, channel, bytes});
      reader.sent += bytes.size();
    }
    if (reader.sent < end) return false;
  }
  if (only_so_far) {
    link_.add({FrameType::kDone, channel, {}});
  } else if (exit_) {
    link_.add({FrameType::kExit, channel, encode(*exit_)});
  }
  return only_so_far || exit_;
}

agent::Listed Command::describe() const {
  return {.command = id_,
          .pid = static_cast<uint32_t>(process_.shown_pid),
          .argv = argv_,
          .detached = role_ == Role::kDetached,
          .exited = exit_.has_value(),
          .exit = exit_.value_or(agent::Exit()),
          .builtin = builtin_,
          .has_terminal = has_terminal_,
          .note = note_};
}

bool Command::is_finished() const {
  return exit_ && readers_.empty() && feeders_.empty() && !process_.output && !process_.errors &&
         (role_ == Role::kDetached || role_ == Role::kAbandoned);
}

}  // namespace aenv::guest
