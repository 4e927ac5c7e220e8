#include "guest/protocol/session.h"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <memory>

#include "base/file.h"
#include "base/text.h"

namespace aenv::agent {
namespace {

Error error_of(const Failure& failure) {
  const ErrorCode code = failure.kind == FailureKind::kNoSuchCommand     ? ErrorCode::kNotFound
                         : failure.kind == FailureKind::kProgramNotFound ? ErrorCode::kProgramNotFound
                         : failure.kind == FailureKind::kCannotExecute   ? ErrorCode::kCannotExecute
                                                                         : ErrorCode::kFailed;
  return Error::from_guest(code, failure.message.substr(0, 1000));
}

constexpr Milliseconds kPausedPollInterval{50};
constexpr Milliseconds kAnswerGrace{10'000};
constexpr int kMaxFruitlessConnections = 3;
constexpr size_t kMaxKeptErrorBytes = 4096;
constexpr size_t kMaxListed = 100'000;

// How much can be written without blocking once poll has reported room. A blocked write would delay passing
// signals on to the command.
size_t safe_write_bytes(int fd) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return PIPE_BUF;
  if (S_ISREG(status.st_mode)) return kMaxDataBytes;
  int queued = 0;
  const bool empty_pipe = S_ISFIFO(status.st_mode) && ::ioctl(fd, FIONREAD, &queued) == 0 && queued == 0;
  return empty_pipe ? static_cast<size_t>(std::max(::fcntl(fd, F_GETPIPE_SZ), PIPE_BUF)) : PIPE_BUF;
}

// Sends one request, and passes on what comes back before kDone.
void exchange(UniqueFd connection, const Frame& request, Deadline deadline,
              const std::function<void(const Frame&)>& on_frame) {
  FrameWriter writer;
  writer.add(request);
  writer.write_to(connection.get());
  for (FrameReader reader;;) {
    if (!wait_readable(connection.get(), deadline))
      fail(ErrorCode::kRetry, "the guest did not answer in time");
    if (!reader.read_from(connection.get())) fail(ErrorCode::kFailed, "the guest stopped");
    while (const auto frame = reader.next()) {
      if (frame->type == FrameType::kDone) return;
      if (frame->type == FrameType::kFailure) throw error_of(decode<Failure>(frame->payload));
      on_frame(*frame);
    }
  }
}

}  // namespace

Connector once(UniqueFd connection) {
  return [kept = std::make_shared<UniqueFd>(std::move(connection))] {
    if (!*kept) fail(ErrorCode::kFailed, "the guest stopped");
    return std::move(*kept);
  };
}

Session::Session(Connector connector, std::variant<Run, Attach> request, Streams streams)
    : connector_(std::move(connector)), request_(std::move(request)), streams_(streams) {
  if (const auto* attach = std::get_if<Attach>(&request_)) outcome_.command = attach->command;
}

Outcome Session::finish(Deadline deadline) {
  while (!done_ || !output_.empty()) {
    // Extend the deadline while output is waiting. The command may have ended in time, with its status
    // waiting behind output that our reader has not taken.
    if (!output_.empty() && fd_for(output_.front().stream) >= 0)
      deadline = std::max(deadline, Deadline::after(kAnswerGrace));
    if (!done_ && deadline.passed()) give_up({.timed_out = true});
    if (!done_ && (echo_due_.passed() || end_due_.passed())) give_up({.status = 128 + last_signal_});
    if (!socket_ && !done_) reconnect();
    if (done_ && output_.empty()) break;
    const Deadline retry = Deadline::after(socket_ ? kAnswerGrace / 2 : kPausedPollInterval);
    step(done_ ? Deadline::never()
               : std::min({deadline, echo_due_, end_due_, output_.empty() && socket_ ? deadline : retry}));
  }
  if (lost_) std::rethrow_exception(lost_);
  return outcome_;
}

void Session::give_up(Exit exit) {
  outcome_.exit = exit;
  done_ = true;
  output_.clear();
}

void Session::reconnect() {
  try {
    socket_ = connector_();
  } catch (const Error&) {
    lost_ = std::current_exception();  // thrown after the output that has arrived is written
    done_ = true;
  }
  if (!socket_) return;
  if (++fruitless_connections_ > kMaxFruitlessConnections)
    fail(ErrorCode::kFailed, "the guest does not answer");
  set_nonblocking(socket_.get());
  reader_ = {};
  writer_ = {};
  // The guest answers a kRun before it freezes, so a kRun that has no answer never reached the guest, and is
  // sent again.
  if (outcome_.command == CommandId{} && owns_command()) {
    send(FrameType::kRun, encode(std::get<Run>(request_)));
  } else {
    const AttachMode mode = owns_command() ? AttachMode::kOwn : std::get<Attach>(request_).mode;
    send(FrameType::kAttach, encode(Attach{outcome_.command, mode, output_received_, output_written_}));
  }
}

void Session::step(Deadline deadline) {
  const bool live = socket_ && !done_;
  if (live) writer_.write_to(socket_.get());
  // The send buffer is checked as well as input_, because a guest could shrink input_ by claiming to have
  // taken input that has not even been sent.
  const bool wants_input =
      live && attached_ && !input_ended_ && std::max(input_.size(), writer_.pending_bytes()) < kWindowBytes;
  enum { kSocket, kInput, kSignals, kOutput };
  std::array<pollfd, 4> fds{{
      {live ? socket_.get() : -1, static_cast<short>(POLLIN | (writer_.pending_bytes() > 0 ? POLLOUT : 0)),
       0},
      {wants_input ? streams_.input : -1, POLLIN, 0},
      {streams_.signals, POLLIN, 0},
      {output_.empty() ? -1 : fd_for(output_.front().stream), POLLOUT, 0},
  }};
  const bool discarding = !output_.empty() && fds[kOutput].fd < 0;
  if (!discarding) poll_until(fds, deadline);

  if (discarding || fds[kOutput].revents != 0) write_output();
  if (fds[kSignals].revents != 0) read_signal();
  if (fds[kInput].revents != 0) read_input();
  if ((fds[kSocket].revents & ~POLLOUT) != 0) {
    const bool open = reader_.read_from(socket_.get());
    while (const auto frame = reader_.next()) receive(*frame);
    if (!open) {
      socket_.reset();
      attached_ = false;
    }
  }
}

void Session::send(FrameType type, std::string_view payload) { writer_.add({type, 0, payload}); }

void Session::receive(const Frame& frame) {
  echo_due_ = Deadline::never();
  switch (frame.type) {
    case FrameType::kStarted:
      on_started(decode<Started>(frame.payload));
      break;
    case FrameType::kStdout:
    case FrameType::kStderr:
      output_received_ += frame.payload.size();
      if (output_received_ - output_written_ > 2 * kWindowBytes) {
        fail(ErrorCode::kFailed, "the guest sent more output than it was allowed to");
      }
      if (frame.payload.empty()) break;
      if (std::string* kept = frame.type == FrameType::kStderr ? streams_.kept_errors : nullptr) {
        *kept += frame.payload.substr(0, kMaxKeptErrorBytes - kept->size());
      }
      if (output_.size() < 2 || output_.back().stream != frame.type) output_.push_back({frame.type, {}});
      output_.back().bytes += frame.payload;
      break;
    case FrameType::kStdinTaken: {
      const uint64_t count =
          std::min<uint64_t>(decode<Taken>(frame.payload).offset - input_taken_, input_.size());
      input_.erase(0, count);
      input_taken_ += count;
      break;
    }
    case FrameType::kExit:
      outcome_.exit = decode<Exit>(frame.payload);
      outcome_.exit->status &= 0xff;
      done_ = true;
      break;
    case FrameType::kDone:
      done_ = true;
      break;
    case FrameType::kFailure:
      throw error_of(decode<Failure>(frame.payload));
    default:
      break;
  }
}

void Session::on_started(const Started& started) {
  outcome_.command = started.command;
  fruitless_connections_ = 0;
  if (started.output_offset > output_received_) {
    const uint64_t gap = started.output_offset - output_received_;
    outcome_.skipped_bytes += gap;
    output_received_ += gap;
    output_written_ += gap;
  }
  if (std::exchange(attached_, true) || !owns_command()) return;
  if (std::get<Run>(request_).detached) done_ = true;
  // Send again the input that was in flight when the VM paused.
  send_input(std::string_view(input_).substr(
      std::min<uint64_t>(started.stdin_offset - input_taken_, input_.size())));
  if (input_ended_) send(FrameType::kStdinEnd);
}

void Session::send_input(std::string_view bytes) {
  for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), kMaxDataBytes))) {
    send(FrameType::kStdin, bytes.substr(0, kMaxDataBytes));
  }
}

void Session::read_input() {
  std::array<char, kMaxDataBytes> buffer;
  const ssize_t count = ::read(streams_.input, buffer.data(), buffer.size());
  if (count > 0) {
    streams_.progress->advance(static_cast<size_t>(count));
    input_.append(buffer.data(), static_cast<size_t>(count));
    send_input({buffer.data(), static_cast<size_t>(count)});
  } else if (count == 0 || (errno == EIO && streams_.terminal >= 0)) {
    input_ended_ = true;
    send(FrameType::kStdinEnd);
  } else if (errno != EAGAIN && errno != EINTR) {
    fail_errno("reading stdin");
  }
}

void Session::read_signal() {
  signalfd_siginfo signal{};
  if (::read(streams_.signals, &signal, sizeof signal) != sizeof signal) return;
  if (signal.ssi_signo == SIGWINCH) {
    winsize size{};
    if (streams_.terminal >= 0 && ::ioctl(streams_.terminal, TIOCGWINSZ, &size) == 0) {
      send(FrameType::kResize, encode(WindowSize{size.ws_row, size.ws_col}));
    }
  } else if (socket_ && !done_) {
    send(FrameType::kSignal, encode(Signal{.number = signal.ssi_signo}));
    if (signal.ssi_signo == SIGUSR1 || signal.ssi_signo == SIGUSR2) return;
    // A guest that has hung must not keep this process from being interrupted, so the guest has to answer an
    // echo in time.
    send(FrameType::kEcho);
    echo_due_ = std::min(echo_due_, Deadline::after(kAnswerGrace));
    if (streams_.signal_grace) end_due_ = std::min(end_due_, Deadline::after(*streams_.signal_grace));
    last_signal_ = signal.ssi_signo;
  } else {
    // There is no command to pass the signal to, so it ends our wait instead.
    give_up({.status = 128 + signal.ssi_signo});
  }
}

void Session::write_output() {
  const Output& front = output_.front();
  int& fd = fd_for(front.stream);
  size_t count = front.bytes.size() - front_written_;
  if (fd >= 0) {
    const ssize_t written =
        ::write(fd, front.bytes.data() + front_written_, std::min(count, safe_write_bytes(fd)));
    if (written >= 0) {
      count = static_cast<size_t>(written);
    } else if (errno == EPIPE && owns_command()) {
      send(FrameType::kCloseOutput, encode(CloseOutput{front.stream}));
      fd = -1;
    } else if (errno == EAGAIN || errno == EINTR) {
      return;
    } else {
      fail_errno("writing {}", front.stream == FrameType::kStdout ? "stdout" : "stderr");
    }
  }
  streams_.progress->advance(count);
  output_written_ += count;
  front_written_ += count;
  if (front_written_ == front.bytes.size()) {
    output_.pop_front();
    front_written_ = 0;
  }
  if (output_written_ - output_reported_ >= kWindowBytes / 4) {
    output_reported_ = output_written_;
    send(FrameType::kOutputTaken, encode(Taken{output_written_}));
  }
}

void run_quietly(Connector connector, const Run& run, Deadline deadline) {
  std::string messages;
  const Outcome outcome = Session(std::move(connector), run, {.kept_errors = &messages}).finish(deadline);
  if (!outcome.exit || outcome.exit->timed_out) fail(ErrorCode::kFailed, "the guest did not finish in time");
  if (outcome.exit->status == 0) return;
  const std::string text = last_lines(messages, 2);
  fail(ErrorCode::kFailed, "{}", text.empty() ? fmt::format("exit status {}", outcome.exit->status) : text);
}

void send_signal(UniqueFd connection, const Signal& signal, Deadline deadline) {
  exchange(std::move(connection), {FrameType::kSignal, 0, encode(signal)}, deadline, [](const Frame&) {});
}

std::vector<Listed> list_commands(UniqueFd connection, Deadline deadline) {
  std::vector<Listed> commands;
  size_t total_bytes = 0;
  exchange(std::move(connection), {FrameType::kList, 0, {}}, deadline, [&](const Frame& frame) {
    total_bytes += frame.payload.size();
    if (commands.size() == kMaxListed || total_bytes > 64 * kMiB) {
      fail(ErrorCode::kFailed, "the guest lists too many commands");
    }
    if (frame.type == FrameType::kListed) commands.push_back(decode<Listed>(frame.payload));
  });
  return commands;
}

}  // namespace aenv::agent
