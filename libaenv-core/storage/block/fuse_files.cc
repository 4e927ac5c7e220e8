#include "storage/block/fuse_files.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/text.h"

namespace aenv::block::fuse {
namespace {

// The kernel may cache names and attributes for this long, since we notify it of every change.
constexpr double kCacheSeconds = 1e6;
// The kernel counts guests' page faults as background requests, so this limit must allow for many guests
// faulting at once.
constexpr unsigned kMaxBackgroundRequests = 4096;

thread_local ServingThread* this_thread = nullptr;

Directory& directory_of(fuse_req_t request) { return *static_cast<Directory*>(fuse_req_userdata(request)); }

// Returns the file with this inode. If there is none, replies with an error and returns null.
std::shared_ptr<File> file_of(fuse_req_t request, fuse_ino_t inode) {
  std::shared_ptr<File> file = directory_of(request).find(inode);
  if (!file) fuse_reply_err(request, EIO);
  return file;
}

Engine::Done reply_status(fuse_req_t request) {
  return [request, slot = this_thread->request](int error) { fuse_reply_err(request, error); };
}

struct stat attributes_of(fuse_ino_t inode, const File* file) {
  struct stat status {};
  status.st_ino = inode;
  status.st_nlink = 1;
  status.st_uid = ::geteuid();
  status.st_gid = ::getegid();
  status.st_mode = S_IFDIR | 0555;
  if (file == nullptr) return status;
  status.st_mode = S_IFREG | (file->disk->writable() || file->use == Use::kMemory ? 0600 : 0400);
  status.st_size = static_cast<off_t>(file->disk->size_bytes());
  status.st_blocks = static_cast<blkcnt_t>(layer::Sector::ceil(file->disk->size_bytes()).count());
  return status;
}

void on_init(void* /*directory*/, fuse_conn_info* connection) {
  // Without FUSE_CAP_ATOMIC_O_TRUNC, O_TRUNC arrives as a change of size, which is refused.
  connection->want &= ~unsigned{FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_SPLICE_READ};
  connection->max_write = kMaxTransferBytes;
  connection->max_background = kMaxBackgroundRequests;
  connection->congestion_threshold = kMaxBackgroundRequests;
}

void on_lookup(fuse_req_t request, fuse_ino_t /*parent*/, const char* name) {
  const uint64_t inode = Directory::inode_of(name);
  const std::shared_ptr<File> file = directory_of(request).find(inode);
  if (!file) {
    fuse_reply_err(request, ENOENT);
    return;
  }
  const fuse_entry_param entry{.ino = inode,
                               .attr = attributes_of(inode, file.get()),
                               .attr_timeout = kCacheSeconds,
                               .entry_timeout = kCacheSeconds};
  fuse_reply_entry(request, &entry);
}

void on_getattr(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*open*/) {
  std::shared_ptr<File> file;
  if (inode != FUSE_ROOT_ID && !(file = file_of(request, inode))) return;
  const struct stat status = attributes_of(inode, file.get());
  fuse_reply_attr(request, &status, kCacheSeconds);
}

// Refuses a change of size, and ignores changes of times and owners.
void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat* wanted, int fields, fuse_file_info* open) {
  const std::shared_ptr<File> file = directory_of(request).find(inode);
  if (file && (fields & FUSE_SET_ATTR_SIZE) != 0 &&
      static_cast<uint64_t>(wanted->st_size) != file->disk->size_bytes()) {
    fuse_reply_err(request, EPERM);
    return;
  }
  on_getattr(request, inode, open);
}

// The folder looks empty: an export can be opened only by those who were told its name.
void on_readdir(fuse_req_t request, fuse_ino_t /*inode*/, size_t /*size*/, off_t /*offset*/,
                fuse_file_info* /*open*/) {
  fuse_reply_buf(request, nullptr, 0);
}

void on_open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* open) {
  const std::shared_ptr<File> file = file_of(request, inode);
  if (!file) return;
  // QEMU before 8.2 opens guest memory for writing even when it maps it privately.
  if ((open->flags & O_ACCMODE) != O_RDONLY && !file->disk->writable() && file->use != Use::kMemory) {
    fuse_reply_err(request, EROFS);
    return;
  }
  // A disk uses direct I/O, so that its data is cached only once, in the layers' files.
  open->direct_io = file->use == Use::kDisk;
  open->keep_cache = file->use == Use::kMemory;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
  open->noflush = true;
#endif
  fuse_reply_open(request, open);
}

void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t at, fuse_file_info* /*open*/) {
  const std::shared_ptr<File> file = file_of(request, inode);
  if (!file) return;
  const uint64_t offset = std::min(static_cast<uint64_t>(at), file->disk->size_bytes());
  const size_t length = std::min(size, file->disk->size_bytes() - offset);
  if (file->use == Use::kMemory) {
    const std::scoped_lock lock(file->mutex);
    file->served.insert(
        {.offset = layer::Sector::floor(offset), .length = layer::Sector::floor(length), .zeroed = true});
  }

  const MutableBytes space = this_thread->reply.bytes();
  if (length <= space.size() && this_thread->engine.read_cached(*file->disk, offset, space.first(length))) {
    fuse_reply_buf(request, as_text(space).data(), length);
    return;
  }
  const std::shared_ptr<std::byte[]> data(new std::byte[length]);
  this_thread->engine.read(file->disk, offset, {data.get(), length},
                           [request, data, length, slot = this_thread->request](int error) {
                             if (error != 0) {
                               fuse_reply_err(request, error);
                             } else {
                               fuse_reply_buf(request, as_text({data.get(), length}).data(), length);
                             }
                           });
}

void on_write(fuse_req_t request, fuse_ino_t inode, const char* bytes, size_t size, off_t at,
              fuse_file_info* /*open*/) {
  const std::shared_ptr<File> file = file_of(request, inode);
  if (!file) return;
  const auto offset = static_cast<uint64_t>(at);
  if (!file->disk->writable()) {
    // The kernel has already copied the bytes into its pages, which other processes may have mapped. So after
    // refusing the write, invalidate those pages.
    const Directory* directory = &directory_of(request);
    fuse_reply_err(request, EPERM);
    this_thread->engine.offload(
        file->disk, [=](Disk&) { directory->forget_pages(inode, offset, size); }, [](int) {});
    return;
  }
  const uint64_t end = file->disk->size_bytes();
  if (offset >= end) {
    fuse_reply_err(request, ENOSPC);
    return;
  }
  // A write may wait for the host's disk, so it goes to a worker. Blocking this thread would delay every
  // export.
  const size_t length = std::min(size, end - offset);
  this_thread->engine.offload(
      file->disk,
      [offset, data = std::string_view(bytes, length)](Disk& disk) { disk.write(offset, as_bytes(data)); },
      [request, length, slot = this_thread->request](int error) {
        error != 0 ? fuse_reply_err(request, error) : fuse_reply_write(request, length);
      });
}

void on_fsync(fuse_req_t request, fuse_ino_t inode, int /*data_only*/, fuse_file_info* /*open*/) {
  if (const std::shared_ptr<File> file = file_of(request, inode)) {
    this_thread->engine.offload(file->disk, &Disk::flush, reply_status(request));
  }
}

void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t at, off_t size,
                  fuse_file_info* /*open*/) {
  const std::shared_ptr<File> file = file_of(request, inode);
  if (!file) return;
  const uint64_t end = file->disk->size_bytes();
  const uint64_t offset = std::min(static_cast<uint64_t>(at), end);
  const uint64_t length = std::min(static_cast<uint64_t>(size), end - offset);
  if (length != static_cast<uint64_t>(size) && (mode & FALLOC_FL_KEEP_SIZE) == 0) {
    fuse_reply_err(request, ENOSPC);
  } else if (file->use == Use::kMemory && (at % ::getpagesize() != 0 || size % ::getpagesize() != 0)) {
    // If this call succeeded, the kernel would zero the partial pages in its cache, which guests share. Whole
    // pages are safe, because the kernel only drops them from the cache.
    fuse_reply_err(request, EINVAL);
  } else if (file->use == Use::kMemory || (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) == 0) {
    // Report success without changing anything. QEMU's balloon gives pages back to the host only if its hole
    // punch seems to work.
    fuse_reply_err(request, 0);
  } else {
    this_thread->engine.offload(
        file->disk, [=](Disk& disk) { disk.zero(offset, length); }, reply_status(request));
  }
}

// An exception must not pass through libfuse, and a request must not go unanswered.
template <auto Handler, typename... Arguments>
void guarded(fuse_req_t request, Arguments... arguments) {
  try {
    Handler(request, arguments...);
  } catch (const std::exception&) {
    fuse_reply_err(request, EIO);
  }
}

template <typename Body>
std::string notification(fuse_notify_code code, const Body& body, std::string_view tail = {}) {
  const fuse_out_header header{static_cast<uint32_t>(sizeof header + sizeof body + tail.size()), code, 0};
  return std::string(as_text(std::as_bytes(std::span(&header, 1))))
      .append(as_text(std::as_bytes(std::span(&body, 1))))
      .append(tail);
}

// The kernel may make the sender of a notification wait, uninterruptibly, for a request that we have not yet
// answered. A killed daemon would then never finish exiting, and its keeper would never take over. So a child
// process sends the notification.
void notify_from_child(int connection, const std::string& message) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(connection, 0);
    ::syscall(SYS_close_range, 1, ~0U, 0);
    ::_exit(::write(0, message.data(), message.size()) < 0 ? 1 : 0);
  }
  while (child > 0 && ::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

uint64_t Directory::inode_of(std::string_view id) {
  // The leading digit keeps "0a" apart from "a", and keeps every export's inode number apart from the root
  // directory's.
  return is_lower_hex(id) && !id.empty() ? parse_unsigned("1" + std::string(id), 16).value_or(0) : 0;
}

void Directory::add(uint64_t inode, std::shared_ptr<File> file) {
  const std::unique_lock lock(mutex_);
  files_[inode] = std::move(file);
}

void Directory::remove(uint64_t inode) {
  const std::unique_lock lock(mutex_);
  files_.erase(inode);
}

std::shared_ptr<File> Directory::find(uint64_t inode) const {
  const std::shared_lock lock(mutex_);
  const auto found = files_.find(inode);
  return found == files_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<File>> Directory::files() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<File>> files;
  files.reserve(files_.size());
  for (const auto& entry : files_) files.push_back(entry.second);
  return files;
}

void Directory::forget_name(const std::string& name) const {
  const fuse_notify_inval_entry_out entry{FUSE_ROOT_ID, static_cast<uint32_t>(name.size())};
  notify_from_child(connection_, notification(FUSE_NOTIFY_INVAL_ENTRY, entry, name + '\0'));
}

void Directory::forget_attributes(uint64_t inode) const {
  notify_from_child(connection_,
                    notification(FUSE_NOTIFY_INVAL_INODE, fuse_notify_inval_inode_out{inode, -1, 0}));
}

void Directory::forget_pages(uint64_t inode, uint64_t offset_bytes, uint64_t length_bytes) const {
  const fuse_notify_inval_inode_out range{inode, static_cast<int64_t>(offset_bytes),
                                          static_cast<int64_t>(length_bytes)};
  notify_from_child(connection_, notification(FUSE_NOTIFY_INVAL_INODE, range));
}

ServingThread::ServingThread() { this_thread = this; }
ServingThread::~ServingThread() { this_thread = nullptr; }

const fuse_lowlevel_ops& operations() {
  static const fuse_lowlevel_ops table{.init = on_init,
                                       .lookup = guarded<on_lookup>,
                                       .getattr = guarded<on_getattr>,
                                       .setattr = guarded<on_setattr>,
                                       .open = guarded<on_open>,
                                       .read = guarded<on_read>,
                                       .write = guarded<on_write>,
                                       .fsync = guarded<on_fsync>,
                                       .readdir = on_readdir,
                                       .fallocate = guarded<on_fallocate>};
  return table;
}

}  // namespace aenv::block::fuse
