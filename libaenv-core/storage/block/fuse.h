#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "storage/block/endpoint.h"
#include "storage/block/fuse_files.h"

struct fuse_session;

namespace aenv::block {

// One FUSE mount with a file for each export, so that a new export needs no mount of its own. The mount and
// the kernel's connection outlive this object, and can pass to another process. No request is answered until
// `start` is called.
class FuseServer : public std::enable_shared_from_this<FuseServer> {
 public:
  // Mounts on an empty folder. Given the connection of an earlier server instead, it takes over that server's
  // mount, and answers the requests that are still unanswered in the journal.
  FuseServer(Path folder, int journal, int inherited = -1);
  ~FuseServer();

  // Unmounts lazily, and does nothing if there is no mount.
  static void unmount(const Path& folder);
  // Has the kernel resend the requests that a dead server read and never answered. Returns false before Linux
  // 6.9, which cannot do so.
  static bool resend_requests(int connection);

  [[nodiscard]] int connection() const;
  // Adds a file that serves `disk`. `id` is hexadecimal, and gives the file both its name and its inode
  // number. This method is thread-safe.
  std::unique_ptr<Endpoint> serve(const std::string& id, std::shared_ptr<Disk> disk, Use use);
  void start();
  // Answers every request that has been read, and reads no more.
  void stop();
  // Whether someone else has unmounted the filesystem.
  [[nodiscard]] bool lost() const { return lost_; }
  // The page cache holds guest memory twice: in the FUSE file, and in the layer files. For exports that have
  // existed for a while, this drops the layer files' copy.
  void drop_second_copies() const;

 private:
  class FileEndpoint;

  void mount(const Path& point);
  void process(MutableBytes message);
  void serve_requests(std::vector<fuse::Journal::Slot> unanswered);

  const Path folder_;
  fuse::Journal journal_;
  fuse::Directory directory_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  UniqueFd stop_event_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> lost_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace aenv::block
