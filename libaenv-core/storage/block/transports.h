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

// Turns disks into endpoints, and owns what they share and what must outlive the process: the runtime folder,
// the FUSE mount, the inheritance and the keeper. Thread-safe.
class Transports {
 public:
  // Clears away what a dead daemon left and nobody can take over.
  explicit Transports(Inheritance inheritance);

  [[nodiscard]] const DaemonFiles& files() const { return inheritance_.files; }
  // Differs between boots, and between copies of a state directory.
  [[nodiscard]] const std::string& origin() const { return origin_; }
  // Whether the state directory is still where it was.
  [[nodiscard]] bool at_home() const;

  // Fills in the location.
  std::unique_ptr<Endpoint> serve(ExportInfo& info, const std::shared_ptr<Disk>& disk);
  // The same for an export of the last daemon, such that its users carry on. Null if they have been cut off.
  std::unique_ptr<Endpoint> resume(ExportInfo& info, const std::shared_ptr<Disk>& disk);
  // Called once, when all exports have been resumed.
  void start();

  // Returns its PID.
  pid_t ensure_keeper();
  // Housekeeping, a few times a second.
  void tend();

  // Replaces this process with the installed program, and leaves all endpoints for it to resume.
  [[noreturn]] void restart();
  // Leaves the same to the keeper.
  [[noreturn]] void hand_over();
  // Leaves it to the successor at the other end of a socket, or restarts if that has gone.
  [[noreturn]] void give_way_to(int successor);
  // After the last endpoint has gone: leaves nothing behind.
  void shut_down();

 private:
  std::shared_ptr<FuseServer> fuse_server();
  std::shared_ptr<UblkServer> ublk_server();
  void clear_leftovers();
  Path link_nbd_folder(const std::string& id);
  void renew_runtime_folder();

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
