#pragma once

// Starting the block daemon: its files, and what one daemon process passes to the next.

#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "storage/store/store.h"

namespace aenv::block {

constexpr std::string_view kDaemonProgram = "aenv-ublkd";

// The path of the installed aenv-ublkd, or of the running executable if the installed one has been removed.
// Throws if neither can be run.
Path daemon_program();

// The daemon's part of a state directory.
struct DaemonFiles {
  explicit DaemonFiles(Path path) : folder(std::move(path)) {}
  explicit DaemonFiles(const store::Store& store) : folder(store.run() / "ublkd") {}

  // Keeps a second daemon from starting. It is held from before the socket is bound until the daemon and its
  // keeper have both exited.
  [[nodiscard]] Path lock() const { return folder / "lock"; }
  // A daemon that shuts down cleanly removes its socket.
  [[nodiscard]] Path socket() const { return folder / "socket"; }
  [[nodiscard]] Path log() const { return folder / "log"; }
  // The PID and the program of a daemon that was started on demand.
  [[nodiscard]] Path identity() const { return folder / "identity"; }
  // A link to the runtime folder, for when another user has taken that folder's usual name.
  [[nodiscard]] Path runtime_link() const { return folder / "runtime"; }
  [[nodiscard]] Path exports() const { return folder / "exports"; }

  // Opens the log for appending, and empties it if it has grown large.
  [[nodiscard]] UniqueFd open_log() const;
  // Empties the log if it has grown large.
  void trim_log() const;

  Path folder;
};

// The descriptors and state that pass from one daemon process to the next, so that clients notice no change.
// They travel as a command line and inherited descriptors.
struct Inheritance {
  enum class Role { kDaemon, kKeeper };

  // Takes the lock and binds the socket. Returns nullopt if another daemon holds the lock.
  static std::optional<Inheritance> claim(const DaemonFiles& files);
  // Takes over the inheritance that a command line describes. `arguments` excludes the program's name.
  // Returns nullopt unless `spawn_options` or `become_daemon` wrote the arguments.
  static std::optional<Inheritance> receive(const std::vector<std::string>& arguments);

  // The daemon calls `send` to pass the descriptors over a socket, and its successor calls `receive`.
  void send(int socket) const;
  static std::optional<Inheritance> receive(const DaemonFiles& files, int socket);

  // How to start a process that inherits these descriptors and this state, and runs in `new_role`.
  [[nodiscard]] SpawnOptions spawn_options(Role new_role, int log) const;
  // Becomes the daemon, running the program as it is now installed.
  [[noreturn]] void become_daemon() const;

  DaemonFiles files;
  Role role = Role::kDaemon;
  UniqueFd lock;
  UniqueFd listener;
  UniqueFd fuse;            // the kernel's FUSE connection, once there is a mount
  UniqueFd fuse_journal;    // the requests that have been read from `fuse`
  bool fuse_quiet = false;  // every request that was read from `fuse` has been answered
  bool stays = false;       // the daemon keeps running when idle
  unsigned quick_deaths = 0;
  pid_t daemon_pid = 0;  // in a keeper, the PID of the daemon that started it
};

}  // namespace aenv::block
