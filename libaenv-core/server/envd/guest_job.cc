#include "server/envd/guest_job.h"

#include <sys/socket.h>

#include "base/socket.h"
#include "base/text.h"
#include "server/common/node.h"

namespace aenv::server {
namespace {

std::optional<std::string> carry(UniqueFd agent, std::vector<std::string> words, UniqueFd input,
                                 UniqueFd output) try {
  std::string complaint;
  const agent::Run run{.argv = std::move(words), .has_stdin = true, .builtin = true};
  const agent::Outcome outcome =
      agent::Session(agent::once(std::move(agent)), run,
                     {.input = input.get(), .output = output.get(), .kept_errors = &complaint})
          .finish();
  if (outcome.exit && outcome.exit->status == 0) return std::nullopt;
  return complaint.empty() ? "the job in the sandbox was ended" : last_lines(complaint, 1);
} catch (const Error&) {
  return "the sandbox has paused or ended";
}

}  // namespace

bool is_about_placement(const Error& error) {
  return error.code() == ErrorCode::kOverloaded || error.code() == ErrorCode::kNotHere ||
         cluster::is_etcd_failure(error);
}

UniqueFd reach_agent(Node& node, const vm::VmId& id) try {
  if (UniqueFd agent = try_connect_unix(vm::VmFolder(node.store, id).agent_socket())) return agent;
  return node.service.connect(id);
} catch (const Error& error) {
  // The caller may not have the API key, and other errors may name paths on the host, so they are replaced by
  // a generic message.
  if (is_about_placement(error) || error.error_number() == EMFILE) throw;
  fail(ErrorCode::kUpstreamFailed, "the sandbox is not running");
}

GuestJob::GuestJob(UniqueFd agent, std::vector<std::string> words, int client_socket)
    : agent_(checked_fd(::fcntl(agent.get(), F_DUPFD_CLOEXEC, 0), "reaching the sandbox")) {
  Pipe in = make_pipe();
  Pipe out = make_pipe();
  input_ = std::move(in.write_end);
  output_ = std::move(out.read_end);
  stream_ = http::Stream::over_pipes(output_.get(), input_.get(), "the sandbox");
  stream_->watch(client_socket);
  failure_ = std::async(std::launch::async, carry, std::move(agent), std::move(words), std::move(in.read_end),
                        std::move(out.write_end));
}

void GuestJob::hang_up() const { ::shutdown(agent_.get(), SHUT_RDWR); }

void GuestJob::cancel() {
  hang_up();
  // The session's thread ends only after it has written out the output that it has received, so drain the
  // pipe.
  std::array<char, 16 * kKiB> unwanted;
  while (wait_readable(output_.get(), Deadline::never()) &&
         ::read(output_.get(), unwanted.data(), unwanted.size()) != 0) {
  }
  failure_.wait();
}

bool GuestJob::await_end(Deadline deadline) const {
  return std::shared_future(failure_).wait_until(deadline.time()) == std::future_status::ready;
}

void GuestJob::check_success() const {
  if (const auto& failure = failure_.get()) throw Error::from_guest(ErrorCode::kUpstreamFailed, *failure);
}

}  // namespace aenv::server
