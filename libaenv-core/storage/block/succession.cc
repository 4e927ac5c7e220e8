#include "storage/block/succession.h"

#include "base/json.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"

namespace aenv::block {
namespace {

// The daemon first finishes the requests that it has begun, which may have to sync a disk.
constexpr std::chrono::minutes kGiveWayTimeout{10};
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
  return std::nullopt;  // the daemon then stays, which is safe
}

bool is_hampered(const Identity& daemon) {
  return !path_exists(daemon.program) || has_tighter_limits_than_ours(daemon.process.pid);
}

// False if that daemon has gone, or our own installation has.
bool replace(const DaemonFiles& files, const Identity& daemon) {
  const auto program = find_companion(kDaemonProgram);
  if (!program || !daemon.process.alive()) return false;
  Pipe done = make_pipe();
  const UniqueFd log = files.open_log();
  spawn_shared({.program = *program,
                .arguments = {std::string(kSuccessorWord), files.folder, daemon.process.to_string()},
                .fds = {-1, -1, log.get(), done.write_end.get()}});
  done.write_end.reset();
  wait_readable(done.read_end.get(), Deadline::after(kGiveWayTimeout));
  return true;
}

}  // namespace

void record_identity(const DaemonFiles& files, bool started_on_demand) {
  const auto program = find_companion(kDaemonProgram);
  // Without a program of its own, it is the keeper of a daemon whose installation has gone.
  const std::string text = ProcessId::self().to_string() + "\n" + program.value_or("").native();
  started_on_demand ? write_file_atomically(files.identity(), text, Durability::kCrash)
                    : remove_tree(files.identity());
}

bool daemon_is_uninstalled(const DaemonFiles& files) {
  const auto daemon = read_identity(files);
  return daemon && !path_exists(daemon->program);
}

void replace_daemon_if_hampered(const DaemonFiles& files) {
  if (const auto daemon = read_identity(files); daemon && is_hampered(*daemon)) replace(files, *daemon);
}

bool replace_daemon_if_foreign(const DaemonFiles& files) {
  const auto daemon = read_identity(files);
  return daemon && daemon->program != find_companion(kDaemonProgram) && replace(files, *daemon);
}

void run_successor(const DaemonFiles& files, const std::string& daemon) {
  ::fcntl(kSuccessorDoneFd, F_SETFD, FD_CLOEXEC);
  const UniqueFd process = ProcessId::parse(daemon).open();
  const UniqueFd socket = try_connect_unix(files.socket());
  if (!process || !socket) return;
  // Of several successors, only the first finds that daemon answering.
  const Json request{{"op", "give-way"}, {"daemon", daemon}};
  if (call(socket.get(), request, "the block daemon", Deadline::never()).is_null()) return;
  const std::optional<Inheritance> inheritance = Inheritance::receive(files, socket.get());
  if (!inheritance) return;
  // A pidfd is ready only once the last thread has gone, and with it any write in progress.
  wait_readable(process.get(), Deadline::never());
  inheritance->become_daemon();
}

}  // namespace aenv::block
