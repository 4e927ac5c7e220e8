#include "storage/block/fuse.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mount.h>

#include "base/process.h"

namespace aenv::block {
namespace {

// The size of the largest FUSE request, and of each slot of the journal. It must not change between releases,
// because a new daemon reads the journal of the daemon that it replaces.
constexpr size_t kMessageBytes = fuse::kMaxTransferBytes + 2 * layer::kPageBytes;
constexpr std::chrono::seconds kMountTimeout{10};
// Until an export is this old, drop_second_copies leaves its layers in the page cache, since other exports of
// the same layers may soon follow.
constexpr std::chrono::seconds kLongLived{60};
constexpr int32_t kNotifyResend = 7;

fuse_session* make_session(fuse::Directory& directory) {
  // When aenv runs as root, its VMMs run as other users, who need allow_other to use the mount. The
  // permissions of the folder above the mount keep everyone else out.
  std::string options = "-ofsname=aenv,subtype=aenv,noexec";
  if (::geteuid() == 0) options += ",allow_other";
  std::string program = "aenv-ublkd";
  std::array<char*, 3> words{program.data(), options.data(), nullptr};
  fuse_args arguments{2, words.data(), 0};
  fuse_session* session =
      fuse_session_new(&arguments, &fuse::operations(), sizeof(fuse_lowlevel_ops), &directory);
  fuse_opt_free_args(&arguments);
  if (session == nullptr) fail(ErrorCode::kFailed, "libfuse could not start a session");
  return session;
}

void watch(int poller, int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  if (::epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) != 0) fail_errno("watching the FUSE connection");
}

}  // namespace

class FuseServer::FileEndpoint final : public Endpoint {
 public:
  FileEndpoint(std::shared_ptr<FuseServer> server, std::string id)
      : server_(std::move(server)), id_(std::move(id)) {}

  // Once the kernel forgets the name, the file leaves the page cache as soon as nobody has it open.
  ~FileEndpoint() override {
    server_->directory_.remove(fuse::Directory::inode_of(id_));
    if (!server_->stopping_) server_->directory_.forget_name(id_);
  }

  [[nodiscard]] std::string location() const override { return server_->folder_ / id_; }
  void resize(uint64_t /*size_bytes*/, const std::function<void()>& grow_disk) override {
    grow_disk();
    server_->directory_.forget_attributes(fuse::Directory::inode_of(id_));
  }
  [[nodiscard]] bool lost() const override { return server_->lost(); }

 private:
  std::shared_ptr<FuseServer> server_;
  std::string id_;
};

FuseServer::FuseServer(Path folder, int journal, int inherited)
    : folder_(std::move(folder)),
      journal_(journal, kMessageBytes),
      session_(make_session(directory_), fuse_session_destroy),
      stop_event_(checked_fd(::eventfd(0, EFD_CLOEXEC), "making an eventfd")) {
  if (inherited >= 0) {
    mount(fmt::format("/dev/fd/{}", checked_fd(::fcntl(inherited, F_DUPFD_CLOEXEC, 0), "FUSE").release()));
    // libfuse serves nothing before it has seen FUSE_INIT, which the kernel sent only to the first server. So
    // we feed libfuse a made-up FUSE_INIT, and the kernel ignores the reply.
    struct {
      fuse_in_header header{.len = sizeof(fuse_in_header) + sizeof(fuse_init_in),
                            .opcode = FUSE_INIT,
                            .unique = UINT64_MAX >> 2 << 1};
      fuse_init_in body{.major = FUSE_KERNEL_VERSION,
                        .minor = FUSE_KERNEL_MINOR_VERSION,
                        .flags = FUSE_ASYNC_READ | FUSE_MAX_PAGES};
    } opening;
    process(std::as_writable_bytes(std::span(&opening, 1)));
    return;
  }

  make_directories(folder_, 0700);
  mount(folder_);
  ScopeExit undo([this] { unmount(folder_); });
  // FUSE_INIT is answered now, so that a daemon that inherits the connection can assume that the connection
  // is initialised.
  const Buffer message(kMessageBytes);
  process(message.bytes().first(
      read_some(connection(), message.bytes(), "/dev/fuse", Deadline::after(kMountTimeout))));
  undo.dismiss();
}

FuseServer::~FuseServer() { stop(); }

void FuseServer::mount(const Path& point) {
  if (fuse_session_mount(session_.get(), point.c_str()) != 0) {
    fail(ErrorCode::kFailed, "mounting FUSE on {} was refused; the daemon's log says why", folder_.native());
  }
  ::fcntl(connection(), F_SETFD, FD_CLOEXEC);
  set_nonblocking(connection());
  directory_.set_connection(connection());
}

void FuseServer::unmount(const Path& folder) {
  if (::umount2(folder.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0 || errno != EPERM) return;
  if (const std::optional<Path> program = find_program("fusermount3")) {
    run_program(*program, {"-u", "-z", "-q", "--", folder}, Deadline::after(kMountTimeout));
  }
}

bool FuseServer::resend_requests(int connection) {
  const fuse_out_header header{sizeof header, kNotifyResend, 0};
  return ::write(connection, &header, sizeof header) == sizeof header;
}

int FuseServer::connection() const { return fuse_session_fd(session_.get()); }

std::unique_ptr<Endpoint> FuseServer::serve(const std::string& id, std::shared_ptr<Disk> disk, Use use) {
  auto file = std::make_shared<fuse::File>();
  file->disk = std::move(disk);
  file->use = use;
  directory_.add(fuse::Directory::inode_of(id), std::move(file));
  return std::make_unique<FileEndpoint>(shared_from_this(), id);
}

void FuseServer::start() {
  const unsigned count = std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
  if (threads_.empty())
    threads_.emplace_back(
        [this, left = journal_.take_unanswered(connection())]() mutable { serve_requests(std::move(left)); });
  while (threads_.size() < count) threads_.emplace_back([this] { serve_requests({}); });
}

void FuseServer::stop() {
  stopping_ = true;
  ::eventfd_write(stop_event_.get(), 1);
  threads_.clear();
}

void FuseServer::process(MutableBytes message) {
  const fuse_buf buffer{.size = message.size(), .mem = message.data()};
  fuse_session_process_buf(session_.get(), &buffer);
}

// An exception here ends the process, and the keeper takes over.
void FuseServer::serve_requests(std::vector<fuse::Journal::Slot> unanswered) {
  fuse::ServingThread self;
  for (; !unanswered.empty(); unanswered.pop_back()) {
    self.request = unanswered.back();
    process(*self.request);
  }
  self.request.reset();
  const UniqueFd poller = checked_fd(::epoll_create1(EPOLL_CLOEXEC), "making an epoll set");
  watch(poller.get(), connection(), EPOLLIN | EPOLLEXCLUSIVE);
  watch(poller.get(), self.engine.fd(), EPOLLIN);
  watch(poller.get(), stop_event_.get(), EPOLLIN);
  while (!stopping_ && !lost_) {
    std::array<epoll_event, 3> events{};
    const int count = ::epoll_wait(poller.get(), events.data(), events.size(), -1);
    for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
      if (event.data.fd == self.engine.fd()) self.engine.finish_ready();
      if (event.data.fd != connection()) continue;
      self.request = journal_.take_slot();
      if (!self.request) {
        // The journal has no free slot, so the request stays with the kernel until an earlier request has
        // been answered.
        std::this_thread::sleep_for(Milliseconds(1));
        continue;
      }
      const ssize_t size = ::read(connection(), self.request->data(), self.request->size());
      if (size < 0 && errno == ENODEV) lost_ = true;
      if (size > 0) process(self.request->first(static_cast<size_t>(size)));
      self.request.reset();
    }
  }
}

void FuseServer::drop_second_copies() const {
  for (const std::shared_ptr<fuse::File>& file : directory_.files()) {
    if (Clock::now() - file->created < kLongLived) continue;
    std::unique_lock lock(file->mutex);
    const layer::ExtentMap served = std::exchange(file->served, {});
    lock.unlock();
    for (const layer::Extent& run : served.to_vector()) {
      file->disk->attempt([&] { file->disk->drop_cached(run.offset.bytes(), run.length.bytes()); });
    }
  }
}

}  // namespace aenv::block
