#include "vm/ops/linked_vm.h"

#include <sys/socket.h>

#include <csignal>
#include <mutex>

#include "base/text.h"
#include "net/link_stream.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

constexpr uint32_t kFirstAgentWithLinks = 3;

bool is_status_of(ErrorCode code, uint32_t status) {
  return static_cast<int>(status) == exit_status_of(code);
}

}  // namespace

VmRecord LinkedVm::check_exists() const {
  auto record = VmFolder(store_, id_).observe();
  if (!record) fail(ErrorCode::kNotFound, "its VM has been removed");
  if (has_ended(*record)) throw not_running(*record);
  return std::move(*record);
}

void LinkedVm::check() const {
  const VmRecord record = check_exists();
  if (record.state == VmState::kPaused && !is_asleep(record)) throw not_running(record);
}

bool LinkedVm::agent_has_links() const {
  VmRecord record = check_exists();
  // The record of a VM that is starting does not know its agent yet.
  if (record.state == VmState::kStarting) {
    retry_until_settled(store_, id_, [&](const VmRecord& now) {
      record = now;
      return now.state != VmState::kStarting;
    });
  }
  return record.checkpoint.machine.agent_protocol >= kFirstAgentWithLinks;
}

void LinkedVm::carry_tcp(uint16_t port, int stream, const std::stop_token& stop) const {
  if (agent_has_links()) return carry({"link", "tcp", std::to_string(port)}, stream, stop);
  // The older job does not say when it has connected, so we first ask whether there is a server.
  if (run_job({"build", "listening", std::to_string(port)}, {}, stop) != 0)
    fail(ErrorCode::kNotFound, "{}", net::kPortClosed);
  write_all(stream, as_bytes(std::string(1, static_cast<char>(net::StreamForm::kPlain))), "a link");
  carry({"connect", std::to_string(port)}, stream, stop);
}

void LinkedVm::carry_udp(int stream, const std::stop_token& stop) const {
  if (!agent_has_links())
    fail(ErrorCode::kFailed,
         "its VM has the agent of an older aenv, which carries no UDP; start it with --cold");
  carry({"link", "udp"}, stream, stop);
}

void LinkedVm::carry(std::vector<std::string> words, int stream, const std::stop_token& stop) const {
  std::string complaint;
  const uint32_t status =
      run_job(std::move(words), {.input = stream, .output = stream, .kept_errors = &complaint}, stop);
  if (is_status_of(ErrorCode::kNotFound, status)) fail(ErrorCode::kNotFound, "{}", net::kPortClosed);
  if (status == 128 + SIGKILL)
    fail(ErrorCode::kFailed, "its guest killed the process that carried this, perhaps for lack of memory");
  if (status != 0) fail(ErrorCode::kDisconnected, "in its VM: {}", last_lines(complaint, 1));
}

uint32_t LinkedVm::run_job(std::vector<std::string> words, const agent::Streams& streams,
                           const std::stop_token& stop) const try {
  // A stop hangs up on the agent, which then kills the job. The mutex keeps a connection from being made
  // between the stop and the hanging up, and so being missed.
  std::mutex mutex;
  UniqueFd connection;
  const std::stop_callback hang_up(stop, [&] {
    const std::lock_guard lock(mutex);
    if (connection) ::shutdown(connection.get(), SHUT_RDWR);
  });
  const auto connect = [&, next = connector_for(store_, id_)] {
    UniqueFd socket = stop.stop_requested() ? UniqueFd() : next();
    const std::lock_guard lock(mutex);
    if (stop.stop_requested()) fail(ErrorCode::kDisconnected, "the client has gone");
    if (socket) connection = checked_fd(::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0), "connecting to an agent");
    return socket;
  };
  const agent::Run run{.argv = std::move(words), .has_stdin = streams.input >= 0, .builtin = true};
  return agent::Session(connect, run, streams).finish().exit.value_or(agent::Exit{.status = 1}).status;
} catch (const Error& error) {
  if (stop.stop_requested()) throw error.with_code(ErrorCode::kDisconnected);
  check_exists();
  throw;
}

}  // namespace aenv::vm
