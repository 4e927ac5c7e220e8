#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "storage/block/buffer.h"
#include "storage/block/engine.h"
#include "storage/block/fuse_journal.h"

struct fuse_lowlevel_ops;

// The FUSE callbacks, which make each export behave as a file in the mount.
namespace aenv::block::fuse {

constexpr size_t kMaxTransferBytes = kMiB;

struct File {
  std::shared_ptr<Disk> disk;
  Use use = Use::kDisk;
  Clock::time_point created = Clock::now();

  // Keeps reads from adding to `served` while drop_second_copies empties it.
  std::mutex mutex;
  // For an export of memory, the ranges that have been read since the last drop_second_copies.
  layer::ExtentMap served;
};

// The mount's only directory, which maps inode numbers to files. libfuse passes it to the callbacks as the
// session's user data. It is thread-safe.
class Directory {
 public:
  // Called once, before anything else.
  void set_connection(int connection) { connection_ = connection; }

  // The inode number of the export with this ID, or 0 if `id` is not a valid ID.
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
  // Keeps serving threads from searching `files_` while an export is being added or removed.
  mutable std::shared_mutex mutex_;
  std::map<uint64_t, std::shared_ptr<File>> files_;
};

// The per-thread state that the callbacks use. A thread must own an instance while it processes requests.
struct ServingThread {
  ServingThread();
  ~ServingThread();

  // The request that is being processed. A callback that answers it later keeps a copy of this pointer until
  // then, so that the journal's slot is not reused.
  Journal::Slot request;
  Buffer reply{kMaxTransferBytes};
  Engine engine;
};

const fuse_lowlevel_ops& operations();

}  // namespace aenv::block::fuse
