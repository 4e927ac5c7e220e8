#pragma once

#include <memory>
#include <mutex>

#include "storage/block/fuse.h"
#include "storage/block/keeper.h"
#include "storage/block/runtime_folder.h"

#ifdef AENV_WITHOUT_UBLK
#include "storage/block/ublk_absent.h"
#else
#include "storage/block/ublk.h"
#endif

namespace aenv::block {

// Turns disks into endpoints, and owns what the endpoints share and what must outlive the process: the
// runtime folder, the FUSE mount, the inheritance and the keeper. Thread-safe.
class Transports {
 public:
  // Removes whatever a dead daemon left that cannot be taken over.
  explicit Transports(Inheritance inheritance);

  [[nodiscard]] const DaemonFiles& files() const { return inheritance_.files; }
  // A string that identifies this boot and this state directory. A copy of the directory has a different
  // string.
  [[nodiscard]] const std::string& origin() const { return origin_; }
  // Whether the state directory is still where it was.
  [[nodiscard]] bool state_directory_exists() const;

  // Starts serving a disk, and fills in `info.location`.
  std::unique_ptr<Endpoint> serve(ExportInfo& info, const std::shared_ptr<Disk>& disk);
  // Like `serve`, but for an export of the previous daemon, whose users continue without noticing. Returns
  // null if their connection to the export has been lost.
  std::unique_ptr<Endpoint> resume(ExportInfo& info, const std::shared_ptr<Disk>& disk);
  // Called once, when all exports have been resumed.
  void start();

  // Starts a keeper unless one that holds the current descriptors is running, and returns its PID.
  pid_t ensure_keeper();
  // Does periodic cleanup and prepares spare ublk devices. Call this a few times a second.
  void maintain();

  // Replaces this process with the installed program, and leaves all endpoints for it to resume.
  [[noreturn]] void restart();
  // Exits, and leaves all endpoints for the keeper to resume.
  [[noreturn]] void hand_over_to_keeper();
  // Sends the inheritance to the successor at the other end of a socket, and exits. If the successor has
  // died, this restarts instead.
  [[noreturn]] void hand_over_to_successor(int successor);
  // Removes the keeper, the mount, the runtime folder and the socket. Call this after the last endpoint has
  // been destroyed.
  void shut_down();

 private:
  std::shared_ptr<FuseServer> fuse_server();
  std::shared_ptr<UblkServer> ublk_server();
  void clear_leftovers();
  Path link_nbd_folder(const std::string& id);
  void renew_runtime_folder();

  // Keeps concurrent requests from each mounting FUSE or starting a keeper, and keeps a hand-over from
  // passing on descriptors that are being replaced. It guards the fields below.
  std::mutex mutex_;
  Inheritance inheritance_;
  RuntimeFolder runtime_;
  std::string origin_;
  bool started_ = false;
  bool fuse_inherited_ = false;
  std::shared_ptr<FuseServer> fuse_;
  std::shared_ptr<UblkServer> ublk_;
  std::once_flag cleared_;
  std::optional<Child> keeper_;
  bool keeper_is_current_ = false;
  bool ending_ = false;
};

}  // namespace aenv::block
