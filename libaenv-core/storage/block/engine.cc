#include "storage/block/engine.h"

#include <liburing.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/mapping.h"

namespace aenv::block {
namespace {

constexpr unsigned kRingEntries = 128;

// Whether a segment is in the page cache, on a filesystem that refuses RWF_NOWAIT, as overlayfs does. This
// maps the file and calls mincore(2), because a mapping reaches the underlying file. cachestat(2) would look
// at the overlay's own inode, which never has cached pages.
bool is_resident(const Disk::Segment& segment) {
  const uint64_t start = segment.offset_bytes / layer::kPageBytes * layer::kPageBytes;
  const size_t length = segment.offset_bytes + segment.into.size() - start;
  const Mapping mapping = Mapping::of_file(segment.fd, start, length, PROT_READ);
  std::vector<unsigned char> pages(round_up(length, layer::kPageBytes) / layer::kPageBytes);
  return ::mincore(mapping.bytes().data(), length, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned char page) { return (page & 1) != 0; });
}

bool read_without_waiting(const Disk::Segment& segment) {
  if (segment.fd < 0) return false;
  const iovec vector{segment.into.data(), segment.into.size()};
  const auto offset = static_cast<off_t>(segment.offset_bytes);
  ssize_t count = ::preadv2(segment.fd, &vector, 1, offset, RWF_NOWAIT);
  if (count < 0 && errno == EOPNOTSUPP && is_resident(segment))
    count = ::preadv(segment.fd, &vector, 1, offset);
  return count == static_cast<ssize_t>(segment.into.size());
}

// Whether a segment may be sent straight from its file. A segment of an upper may not, because its pages
// could be overwritten before the client has received them.
bool may_be_sent_from_file(const Disk::Segment& segment) {
  constexpr size_t kMinBytes = 32 * kKiB;
  if (segment.into.size() < kMinBytes || segment.source == nullptr || segment.fd < 0) return false;
  // The system call number of cachestat(2). It came with Linux 6.5, so the headers that we build with lack
  // it.
  constexpr long kCacheStat = 451;
  const std::array<uint64_t, 2> range{segment.offset_bytes, segment.into.size()};
  std::array<uint64_t, 5> counts{};
  const uint64_t pages = (range[0] + range[1] - 1) / layer::kPageBytes - range[0] / layer::kPageBytes + 1;
  return ::syscall(kCacheStat, segment.fd, range.data(), counts.data(), 0) == 0 && counts[0] == pages;
}

}  // namespace

bool io_uring_usable() {
  static const bool usable = [] {
    const char* setting = std::getenv("AENV_IO_URING");
    if (setting != nullptr && std::string_view(setting) == "0") return false;
    io_uring ring{};
    if (io_uring_queue_init(1, &ring, 0) != 0) return false;
    io_uring_queue_exit(&ring);
    return true;
  }();
  return usable;
}

struct Engine::RingRead {
  std::shared_ptr<Disk> disk;
  Disk::Pin pin;
  uint64_t offset_bytes;
  MutableBytes buffer;
  Done done;
  size_t segments_left;
  uint64_t bytes_left;
};

Engine::Engine() : wakeup_(checked_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "making an eventfd")) {}

Engine::~Engine() {
  finish_all();
  if (ring_) io_uring_queue_exit(ring_.get());
}

Disk::Pin Engine::read_cached(Disk& disk, uint64_t offset_bytes, MutableBytes buffer,
                              std::vector<Disk::Segment>* lent) try {
  Disk::Pin pin = disk.locate(offset_bytes, buffer, segments_);
  for (const Disk::Segment& segment : segments_) {
    if (lent != nullptr && may_be_sent_from_file(segment)) {
      lent->push_back(segment);
    } else if (!read_without_waiting(segment)) {
      return nullptr;
    }
  }
  disk.count_read(buffer.size());
  return pin;
} catch (const Error&) {
  return nullptr;
}

bool Engine::start_ring() {
  if (ring_ || ring_refused_) return !ring_refused_;
  auto ring = std::make_unique<io_uring>();
  ring_refused_ = !io_uring_usable() || io_uring_queue_init(kRingEntries, ring.get(), 0) != 0;
  if (ring_refused_) return false;
  ring_refused_ = io_uring_register_eventfd(ring.get(), wakeup_.get()) != 0;
  ring_ = std::move(ring);
  return !ring_refused_;
}

void Engine::read(const std::shared_ptr<Disk>& disk, uint64_t offset_bytes, MutableBytes buffer, Done done) {
  disk->count_read(buffer.size());
  Disk::Pin pin;
  try {
    pin = disk->locate(offset_bytes, buffer, segments_);
  } catch (const Error&) {
    segments_.clear();
  }
  const bool local = std::all_of(segments_.begin(), segments_.end(), [](const auto& s) { return s.fd >= 0; });
  if (segments_.empty() || !local || ring_segments_ + segments_.size() > kRingEntries || !start_ring()) {
    return offload_read(disk, offset_bytes, buffer, std::move(done));
  }

  // finish_ring_reads deletes this object when the last of its segments has been read.
  auto* request =
      new RingRead{disk, std::move(pin), offset_bytes, buffer, std::move(done), segments_.size(), 0};
  for (const Disk::Segment& segment : segments_) {
    io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
    io_uring_prep_read(entry, segment.fd, segment.into.data(), static_cast<unsigned>(segment.into.size()),
                       segment.offset_bytes);
    io_uring_sqe_set_data(entry, request);
    request->bytes_left += segment.into.size();
  }
  ring_segments_ += segments_.size();
  ++in_flight_;
  // The kernel accepts fewer than all entries only while it is short of memory.
  while (io_uring_submit(ring_.get()), io_uring_sq_ready(ring_.get()) > 0) ::usleep(1000);
}

void Engine::offload_read(const std::shared_ptr<Disk>& disk, uint64_t offset_bytes, MutableBytes buffer,
                          Done done) {
  offload(
      disk, [=](Disk& self) { self.read(offset_bytes, buffer); }, std::move(done));
}

void Engine::offload(const std::shared_ptr<Disk>& disk, std::function<void(Disk&)> work, Done done) {
  ++in_flight_;
  disk->workers().run([this, disk, work = std::move(work), done = std::move(done)]() mutable {
    const int error = disk->attempt([&] { work(*disk); });
    // The engine may be gone as soon as this lock is released.
    const std::scoped_lock lock(finished_mutex_);
    finished_.push_back({std::move(done), error});
    if (finished_.size() == 1) ::eventfd_write(wakeup_.get(), 1);
  });
}

void Engine::finish_ring_reads() {
  io_uring_cqe* completion = nullptr;
  while (ring_segments_ > 0 && io_uring_peek_cqe(ring_.get(), &completion) == 0) {
    auto* part_of = static_cast<RingRead*>(io_uring_cqe_get_data(completion));
    part_of->bytes_left -= static_cast<uint64_t>(std::max(completion->res, 0));
    io_uring_cqe_seen(ring_.get(), completion);
    --ring_segments_;
    if (--part_of->segments_left > 0) continue;
    const std::unique_ptr<RingRead> request(part_of);
    --in_flight_;
    if (request->bytes_left == 0) {
      request->done(0);
    } else {
      // After a short read, a plain read either gets the data or reports what is wrong.
      offload_read(request->disk, request->offset_bytes, request->buffer, std::move(request->done));
    }
  }
}

void Engine::finish_ready() {
  eventfd_t ignored = 0;
  ::eventfd_read(wakeup_.get(), &ignored);
  finish_ring_reads();
  std::vector<Finished> finished;
  {
    const std::scoped_lock lock(finished_mutex_);
    finished.swap(finished_);
  }
  in_flight_ -= finished.size();
  for (const Finished& request : finished) request.done(request.error);
}

void Engine::finish_all() {
  while (in_flight_ > 0) {
    wait_readable(wakeup_.get(), Deadline::never());
    finish_ready();
  }
}

}  // namespace aenv::block
