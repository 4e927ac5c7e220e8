#include "storage/block/transports.h"

#include <sys/stat.h>

#include "storage/block/host.h"
#include "storage/block/nbd.h"

namespace aenv::block {
namespace {

constexpr const char* kNbdFolder = "socket";
constexpr const char* kJournalLabel = "FUSE journal";

}  // namespace

Transports::Transports(Inheritance inheritance)
    : inheritance_(std::move(inheritance)),
      runtime_(RuntimeFolder::of(inheritance_)),
      origin_(fmt::format("{} {}", runtime_.usual_path().native(), ProcessId::self().boot_id)) {
  // The daemon of release 9e763e8 kept no journal, so only the kernel can resend the requests that it left
  // unanswered. If the kernel cannot, closing the connection fails those requests, which would otherwise wait
  // for ever.
  if (inheritance_.fuse && !inheritance_.fuse_quiet && !inheritance_.fuse_journal &&
      !FuseServer::resend_requests(inheritance_.fuse.get())) {
    inheritance_.fuse.reset();
  }
  fuse_inherited_ = static_cast<bool>(inheritance_.fuse);
  if (fuse_inherited_) {
    if (!inheritance_.fuse_journal) inheritance_.fuse_journal = make_memory_file(kJournalLabel);
    fuse_ = std::make_shared<FuseServer>(runtime_.mount_point(), inheritance_.fuse_journal.get(),
                                         inheritance_.fuse.get());
  } else {
    runtime_.unmount();
  }
}

bool Transports::state_directory_exists() const {
  struct stat held {};
  ::fstat(inheritance_.lock.get(), &held);
  struct stat named {};
  if (::stat(files().lock().c_str(), &named) != 0) return errno != ENOENT && errno != ENOTDIR;
  return held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

std::shared_ptr<FuseServer> Transports::fuse_server() {
  const std::scoped_lock lock(mutex_);
  if (fuse_ && !fuse_->lost()) return fuse_;
  runtime_.unmount();
  if (const auto reason = why_unavailable(Transport::kFuse)) fail(ErrorCode::kFailed, "{}", *reason);
  renew_runtime_folder();
  UniqueFd journal = make_memory_file(kJournalLabel);
  fuse_ = std::make_shared<FuseServer>(runtime_.mount_point(), journal.get());
  inheritance_.fuse_journal = std::move(journal);
  inheritance_.fuse =
      checked_fd(::fcntl(fuse_->connection(), F_DUPFD_CLOEXEC, 0), "keeping the FUSE connection");
  keeper_is_current_ = false;
  if (started_) fuse_->start();
  return fuse_;
}

std::shared_ptr<UblkServer> Transports::ublk_server() {
  const std::scoped_lock lock(mutex_);
  if (ublk_) return ublk_;
  if (const auto reason = why_unavailable(Transport::kUblk)) fail(ErrorCode::kFailed, "{}", *reason);
  ublk_ = std::make_shared<UblkServer>(runtime_.owner());
  return ublk_;
}

// Creates the folder for an export's NBD socket, and returns the socket's short path through the runtime
// folder. The socket's folder is in the state directory, so that a VMM can still reach it if /tmp is cleaned.
Path Transports::link_nbd_folder(const std::string& id) {
  const Path folder = files().exports() / id / kNbdFolder;
  make_directories(folder);
  const std::scoped_lock lock(mutex_);
  renew_runtime_folder();
  runtime_.link(id, folder);
  return runtime_.nbd_socket(id);
}

// The caller holds `mutex_`.
void Transports::renew_runtime_folder() {
  if (ending_ || !state_directory_exists() || !runtime_.renew()) return;
  for (const std::string& id : list_directory(files().exports())) {
    if (const Path folder = files().exports() / id / kNbdFolder; path_exists(folder))
      runtime_.link(id, folder);
  }
}

std::unique_ptr<Endpoint> Transports::serve(ExportInfo& info, const std::shared_ptr<Disk>& disk) {
  std::unique_ptr<Endpoint> endpoint;
  if (info.transport == Transport::kFuse) {
    endpoint = fuse_server()->serve(info.id, disk, info.use);
  } else if (info.transport == Transport::kNbd) {
    info.nbd_socket = link_nbd_folder(info.id);
    info.nbd_name = info.id;
    endpoint = serve_nbd(info.nbd_socket, info.nbd_name, disk);
  } else {
    endpoint = ublk_server()->serve(disk, info.location);
  }
  info.location = endpoint->location();
  return endpoint;
}

std::unique_ptr<Endpoint> Transports::resume(ExportInfo& info, const std::shared_ptr<Disk>& disk) {
  if (info.transport == Transport::kUblk) return ublk_server()->resume(disk, info.location);
  if (info.transport == Transport::kFuse && !fuse_inherited_) return nullptr;
  return serve(info, disk);
}

void Transports::start() {
  const std::scoped_lock lock(mutex_);
  started_ = true;
  if (fuse_) fuse_->start();
}

pid_t Transports::ensure_keeper() {
  const std::scoped_lock lock(mutex_);
  if (ending_) return 0;
  if (!keeper_ || !keeper_is_current_ || keeper_->wait(Deadline::after({}))) {
    // Stop the old keeper first, since two keepers would both take over.
    keeper_.reset();
    keeper_.emplace(start_keeper(inheritance_));
    keeper_is_current_ = true;
  }
  return keeper_->pid();
}

void Transports::clear_leftovers() {
  std::call_once(cleared_, [this] {
    const std::shared_ptr<UblkServer> ublk = why_unavailable(Transport::kUblk) ? nullptr : ublk_server();
    if (ublk) ublk->remove_orphans(runtime_.owner());
    for (const RuntimeFolder& sibling : runtime_.abandoned_siblings()) {
      if (ublk) ublk->remove_orphans(sibling.owner());
      sibling.remove();
    }
  });
}

void Transports::maintain() {
  clear_leftovers();
  std::unique_lock lock(mutex_);
  renew_runtime_folder();
  const std::shared_ptr<FuseServer> fuse = fuse_;
  const std::shared_ptr<UblkServer> ublk = ublk_;
  lock.unlock();
  if (fuse) fuse->drop_second_copies();
  if (ublk) ublk->refill();
}

void Transports::restart() {
  const std::scoped_lock lock(mutex_);
  if (fuse_) fuse_->stop();
  inheritance_.fuse_quiet = true;
  inheritance_.quick_deaths = 0;
  keeper_.reset();
  inheritance_.become_daemon();
}

void Transports::hand_over_to_successor(int successor) {
  try {
    const std::scoped_lock lock(mutex_);
    if (fuse_) fuse_->stop();
    keeper_.reset();  // or the keeper and the successor would both take over
    inheritance_.send(successor);
    ::_exit(0);
  } catch (const Error&) {
    restart();
  }
}

void Transports::hand_over_to_keeper() {
  ensure_keeper();
  ::_exit(0);
}

void Transports::shut_down() {
  clear_leftovers();
  const std::scoped_lock lock(mutex_);
  ending_ = true;
  keeper_.reset();
  runtime_.remove();
  fuse_.reset();
  inheritance_.fuse.reset();
  ublk_.reset();
  if (state_directory_exists()) ::unlink(files().socket().c_str());
}

}  // namespace aenv::block
