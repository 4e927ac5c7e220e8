#include "vmm/firecracker/vsock.h"

#include <thread>

#include "base/socket.h"
#include "guest/protocol/frame.h"
#include "vmm/firecracker/api.h"

namespace aenv::vmm {
namespace {

constexpr Milliseconds kMaxAttemptTimeout{8000};
constexpr Milliseconds kRetryInterval{2};
constexpr size_t kMaxGreetingBytes = 32;

// Firecracker answers "OK PORT\n", or closes the connection if nothing listens in the guest.
bool read_greeting(int socket, Deadline deadline) {
  std::string line;
  while (!line.ends_with('\n') && line.size() < kMaxGreetingBytes) {
    line.push_back('\0');
    if (read_some(socket, as_mutable_bytes(line).last(1), "the guest", deadline) == 0) return false;
  }
  return line.starts_with("OK ");
}

// The agent is frozen or new, so it sends nothing but the answer to this ping.
bool ping(int socket, Deadline deadline) {
  send_all(socket, as_bytes(fmt::format("CONNECT {}\n", agent::kVsockPort)), "the guest", deadline);
  if (!read_greeting(socket, deadline)) return false;
  agent::FrameWriter writer;
  writer.add({agent::FrameType::kPing, 0, {}});
  if (!writer.write_to(socket)) return false;
  agent::FrameReader reader;
  while (wait_readable(socket, deadline) && reader.read_from(socket)) {
    if (const auto frame = reader.next()) return frame->type == agent::FrameType::kAnswer;
  }
  return false;
}

}  // namespace

UniqueFd connect_vsock_agent(const Path& socket, Milliseconds attempt_timeout, Deadline deadline) {
  while (!deadline.passed()) {
    UniqueFd connection = try_connect_unix(socket);
    if (!connection) throw firecracker_gone();
    const Deadline attempt = std::min(deadline, Deadline::after(attempt_timeout));
    try {
      if (ping(connection.get(), attempt)) return connection;
    } catch (const Error& error) {
      if (!error.is_temporary() && error.code() != ErrorCode::kDisconnected) throw;
    }
    if (attempt.passed()) {
      attempt_timeout = std::min(2 * attempt_timeout, kMaxAttemptTimeout);
    } else {
      std::this_thread::sleep_for(kRetryInterval);
    }
  }
  throw Error(ErrorCode::kNoAnswer, "the guest did not answer in time");
}

}  // namespace aenv::vmm
