#include "storage/block/succession.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "storage/block/request.h"

namespace aenv::block {
namespace {

// The daemon first finishes the requests that it has begun, which may have to sync a disk.
constexpr std::chrono::minutes kHandOverTimeout{10};
constexpr int kSuccessorDoneFd = 3;

struct Identity {
  ProcessId process;
  Path program;
};

std::optional<Identity> read_identity(const DaemonFiles& files) try {
  const std::string text = read_file_if_exists(files.identity()).value_or("");
  const size_t end = text.find('\n');
  if (end == std::string::npos) return std::nullopt;
  return Identity{ProcessId::parse(text.substr(0, end)), text.substr(end + 1)};
} catch (const Error&) {
  return std::nullopt;  // the daemon is then not replaced, which is safe
}

bool is_unfit(const Identity& daemon) {
  return !path_exists(daemon.program) || has_tighter_limits_than_ours(daemon.process.pid);
}

// Starts a successor, and waits until it has become the daemon or given up. Returns false if the daemon has
// exited, or our own installation has been removed.
bool replace(const DaemonFiles& files, const Identity& daemon) {
  const auto program = find_companion(kDaemonProgram);
  if (!program || !daemon.process.alive()) return false;
  Pipe done = make_pipe();
  const UniqueFd log = files.open_log();
  spawn_shared({.program = *program,
                .arguments = {std::string(kSuccessorArgument), files.folder, daemon.process.to_string()},
                .fds = {-1, -1, log.get(), done.write_end.get()}});
  done.write_end.reset();
  wait_readable(done.read_end.get(), Deadline::after(kHandOverTimeout));
  return true;
}

}  // namespace

void record_identity(const DaemonFiles& files, bool started_on_demand) {
  const auto program = find_companion(kDaemonProgram);
  // `program` is missing if aenv was uninstalled before this process took over as the daemon. The empty path
  // then makes daemon_is_uninstalled true.
  const std::string text = ProcessId::self().to_string() + "\n" + program.value_or("").native();
  started_on_demand ? write_file_atomically(files.identity(), text, Durability::kCrash)
                    : remove_tree(files.identity());
}

bool daemon_is_uninstalled(const DaemonFiles& files) {
  const auto daemon = read_identity(files);
  return daemon && !path_exists(daemon->program);
}

void replace_daemon_if_unfit(const DaemonFiles& files) {
  if (const auto daemon = read_identity(files); daemon && is_unfit(*daemon)) replace(files, *daemon);
}

bool replace_daemon_if_foreign(const DaemonFiles& files) {
  const auto daemon = read_identity(files);
  return daemon && daemon->program != find_companion(kDaemonProgram) && replace(files, *daemon);
}

void run_successor(const DaemonFiles& files, const std::string& daemon) {
  ::fcntl(kSuccessorDoneFd, F_SETFD, FD_CLOEXEC);
  const ProcessId daemon_id = ProcessId::parse(daemon);
  const UniqueFd process = daemon_id.open();
  const UniqueFd socket = try_connect_unix(files.socket());
  if (!process || !socket) return;
  // If several successors ask, the daemon accepts only the first, and replies null to the others.
  const DaemonRequest request{.op = DaemonOp::kHandOver, .daemon = daemon_id};
  const Document reply =
      call_with_document(socket.get(), Document::of(request), "the block daemon", Deadline::never());
  if (!reply.as<std::optional<ProcessId>>("the reply of the block daemon")) return;
  const std::optional<Inheritance> inheritance = Inheritance::receive(files, socket.get());
  if (!inheritance) return;
  // A pidfd becomes readable only when the daemon's last thread has exited, so none of its writes can still
  // be in progress.
  wait_readable(process.get(), Deadline::never());
  inheritance->become_daemon();
}

}  // namespace aenv::block
