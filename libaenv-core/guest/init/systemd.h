#pragma once

#include <sys/types.h>

#include <string_view>

#include "base/file.h"

// What the agent knows of systemd as a guest's init.
namespace aenv::guest::systemd {

// Returns the image's systemd, or throws kNotFound.
Path find();
// Whether a program is systemd under any name, such as /sbin/init.
bool is_systemd(const Path& program);

// Mounts /run, and puts settings there that keep systemd from undoing the agent's work. Call it in the init's
// mount namespace.
void prepare_run_folder();

// The socket on which systemd says that it has finished booting.
class NotifySocket {
 public:
  // The variable that tells systemd of the socket.
  static constexpr const char* kVariable = "NOTIFY_SOCKET=@aenv-init";

  NotifySocket();
  [[nodiscard]] int fd() const { return socket_.get(); }
  // Reads the messages that have come, and returns whether one of them says so.
  bool read_ready();

 private:
  UniqueFd socket_;
};

// Whether the systemd with this PID has booted into its emergency or rescue shell.
bool is_in_maintenance(pid_t init);

// journald reads the boot ID once, and `journalctl -b` and `systemctl status` show only what was logged under
// the present one. This has systemd restart journald, which loses no messages.
void restart_journal();

}  // namespace aenv::guest::systemd
