#include "server/envd/guest_channel.h"

#include "base/error.h"
#include "http/stream.h"

namespace aenv::server {
namespace {

using agent::FailureKind;
using agent::FrameType;

constexpr size_t kMaxListedBytes = 16 * kMiB;

ErrorCode code_for_failure(FailureKind kind) {
  switch (kind) {
    case FailureKind::kNoSuchCommand:
      return ErrorCode::kNotFound;
    case FailureKind::kNoSuchUser:
      return ErrorCode::kUnauthorized;
    case FailureKind::kOther:
      return ErrorCode::kFailed;
    default:
      return ErrorCode::kUsage;
  }
}

}  // namespace

GuestChannel::GuestChannel(UniqueFd agent, int client_socket)
    : agent_(std::move(agent)), client_socket_(client_socket) {
  set_nonblocking(agent_.get());
}

void GuestChannel::send(FrameType type, std::string_view payload) {
  if (payload.size() > agent::kMaxPayloadBytes)
    fail(ErrorCode::kUsage, "the command and its environment are too long");
  // Unsent frames can pile up only if the agent answers requests that it has not read, which a correct agent
  // never does.
  if (writer_.pending_bytes() > agent::kMaxPayloadBytes)
    fail(ErrorCode::kFailed, "the sandbox's agent breaks its protocol");
  writer_.add({type, 0, payload});
}

void GuestChannel::note(const agent::Frame& frame) {
  if (frame.type == FrameType::kStarted) {
    output_taken_ = output_confirmed_ = agent::decode<agent::Started>(frame.payload).output_offset;
  } else if (frame.type == FrameType::kStdout || frame.type == FrameType::kStderr) {
    output_taken_ += frame.payload.size();
  } else if (frame.type == FrameType::kFailure) {
    const auto failure = agent::decode<agent::Failure>(frame.payload);
    throw Error::from_guest(code_for_failure(failure.kind), failure.message);
  }
}

std::optional<agent::Frame> GuestChannel::next(Deadline deadline) {
  if (output_taken_ - output_confirmed_ >= agent::kWindowBytes / 4)
    send(FrameType::kOutputTaken, agent::encode(agent::Taken{output_confirmed_ = output_taken_}));
  for (;;) {
    writer_.write_to(agent_.get());
    if (const auto frame = reader_.next()) {
      note(*frame);
      return frame;
    }
    const auto events = static_cast<short>(POLLIN | (writer_.pending_bytes() > 0 ? POLLOUT : 0));
    if (!http::await_unless_gone(agent_.get(), events, client_socket_, deadline)) return std::nullopt;
    if (!reader_.read_from(agent_.get())) fail(ErrorCode::kUpstreamFailed, "the sandbox has paused or ended");
  }
}

agent::Frame GuestChannel::await(Deadline deadline) {
  const auto frame = next(deadline);
  if (!frame) fail(ErrorCode::kUpstreamTimeout, "the sandbox did not answer in time");
  return *frame;
}

std::vector<agent::Listed> GuestChannel::list_running(Deadline deadline) {
  send(FrameType::kList);
  std::vector<agent::Listed> commands;
  size_t total_bytes = 0;
  for (agent::Frame frame = await(deadline); frame.type != FrameType::kDone; frame = await(deadline)) {
    total_bytes += sizeof(agent::Listed) + frame.payload.size();
    if (total_bytes > kMaxListedBytes) fail(ErrorCode::kFailed, "the sandbox lists too many commands");
    if (frame.type != FrameType::kListed) continue;
    if (auto command = agent::decode<agent::Listed>(frame.payload); !command.exited)
      commands.push_back(std::move(command));
  }
  return commands;
}

void GuestChannel::feed(agent::Feed request, Deadline deadline) {
  const std::string input = std::exchange(request.input, {});
  size_t sent = 0;
  do {
    request.input = input.substr(sent, agent::kWindowBytes / 2);
    sent += request.input.size();
    send(FrameType::kFeed, agent::encode(request));
    while (await(deadline).type != FrameType::kDone) {
    }
  } while (sent < input.size());
}

}  // namespace aenv::server
