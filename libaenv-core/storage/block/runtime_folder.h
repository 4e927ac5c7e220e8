#pragma once

#include <optional>
#include <vector>

#include "base/lock.h"
#include "storage/block/launch.h"

namespace aenv::block {

// Where a daemon has its FUSE mount, and links to the folders of its NBD sockets. It is outside the state
// directory, whose path may be too long for a socket's address, and which users remove, copy and archive with
// tools that would fail at a mount point.
//
// The folder is named after the inode of the daemon's lock file. So the next daemon of this state directory
// finds the same folder, while the daemon of a copied state directory gets its own. In /tmp another user can
// take that name first. The folder then gets a random suffix, and a link in the state directory leads the
// next daemon to it.
class RuntimeFolder {
 public:
  // Returns this daemon's runtime folder, and creates the folder if it is missing.
  static RuntimeFolder of(const Inheritance& inheritance);
  // This user's other runtime folders, whose daemon is dead and whose state directory is gone.
  [[nodiscard]] std::vector<RuntimeFolder> abandoned_siblings() const;

  // The folder's path without the random suffix. It is the same for every daemon of one state directory.
  [[nodiscard]] const Path& usual_path() const { return usual_path_; }
  [[nodiscard]] Path mount_point() const { return path_ / "fuse"; }
  [[nodiscard]] Path nbd_socket(const std::string& id) const { return path_ / id / "nbd"; }
  // The number that marks this daemon's ublk devices. It must not change between releases, since a later
  // release has to find the devices of an earlier release.
  [[nodiscard]] uint64_t owner() const;

  // Creates the folder again if a cleaner of /tmp has removed it, and then returns true. Doing so may change
  // the folder's path, so no other method may run at the same time, except `usual_path`, `owner` and
  // `abandoned_siblings`.
  bool renew();
  // Adds the symbolic link through which `nbd_socket(id)` leads into `folder`, unless the link exists.
  void link(const std::string& id, const Path& folder) const;

  // Undoes the mount, if there is one.
  void unmount() const;
  void remove() const;

 private:
  explicit RuntimeFolder(Path path) : path_(path), usual_path_(path.replace_extension()) {}
  [[nodiscard]] bool state_directory_exists() const;
  [[nodiscard]] bool make();
  [[nodiscard]] bool make_or_move();

  Path path_;
  Path usual_path_;
  Path daemon_lock_;              // DaemonFiles::lock
  Path link_;                     // DaemonFiles::runtime_link
  std::optional<FileLock> lock_;  // keeps other daemons from removing the folder as abandoned
};

}  // namespace aenv::block
