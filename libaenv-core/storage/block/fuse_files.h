#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "storage/block/buffer.h"
#include "storage/block/engine.h"
#include "storage/block/fuse_journal.h"

struct fuse_lowlevel_ops;

// What the files of the FUSE mount do.
namespace aenv::block::fuse {

constexpr size_t kMaxTransferBytes = kMiB;

struct File {
  std::shared_ptr<Disk> disk;
  Use use = Use::kDisk;
  Clock::time_point created = Clock::now();

  std::mutex mutex;         // reads add to `served` while drop_second_copies takes it
  layer::ExtentMap served;  // for memory: what has been read since the last drop_second_copies
};

// The session's user data. Thread-safe.
class Directory {
 public:
  // Called once, before anything else.
  void set_connection(int connection) { connection_ = connection; }

  // 0 for a name that no export could have.
  static uint64_t inode_of(std::string_view id);

  void add(uint64_t inode, std::shared_ptr<File> file);
  void remove(uint64_t inode);
  [[nodiscard]] std::shared_ptr<File> find(uint64_t inode) const;
  [[nodiscard]] std::vector<std::shared_ptr<File>> files() const;

  // These make the kernel invalidate a name, a file's attributes, or the attributes and some of the file's
  // pages. A serving thread must not call them.
  void forget_name(const std::string& name) const;
  void forget_attributes(uint64_t inode) const;
  void forget_pages(uint64_t inode, uint64_t offset_bytes, uint64_t length_bytes) const;

 private:
  int connection_ = -1;
  mutable std::shared_mutex mutex_;  // serving threads look up files while exports are added and removed
  std::map<uint64_t, std::shared_ptr<File>> files_;
};

// A thread must have one of these while it processes requests.
struct ServingThread {
  ServingThread();
  ~ServingThread();

  // The request that is being processed. A callback that answers it later keeps a copy until then.
  Journal::Slot request;
  Buffer reply{kMaxTransferBytes};
  Engine engine;
};

const fuse_lowlevel_ops& operations();

}  // namespace aenv::block::fuse
