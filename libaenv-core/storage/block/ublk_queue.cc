#include "storage/block/ublk_queue.h"

#include <liburing.h>
#include <sys/prctl.h>

#include "storage/block/buffer.h"
#include "storage/block/engine.h"

namespace aenv::block::ublk {
namespace {

// For a read smaller than this, copying from the page cache twice costs less than a second trip through the
// ring.
constexpr size_t kMinZeroCopyBytes = 32 * kKiB;
// A read in more pieces than this is copied through our buffer instead of using zero-copy.
constexpr size_t kMaxZeroCopySegments = 8;
// After this long without a request, a queue gives the memory of its buffers back to the host.
constexpr __kernel_timespec kQueueIdleTime{.tv_sec = 2};

// A request's data lies in the character device at an offset that has the tag and the queue at these bit
// positions.
constexpr unsigned kTagShift = 25;
constexpr unsigned kQueueShift = 41;

// The kind of an io_uring completion, as stored in its user data. The low 16 bits hold the request's tag, if
// there is one.
enum Event : uint64_t {
  kRequest = 0 << 16,
  kSegment = 1 << 16,
  kEngine = 2 << 16,
  kStop = 3 << 16,
  kTick = 4 << 16
};

class Ring {
 public:
  explicit Ring(unsigned entries) {
    if (const int error = io_uring_queue_init(entries, &ring_, 0))
      throw system_error(-error, "making a ring for ublk");
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  io_uring* get() { return &ring_; }
  io_uring_sqe* next_entry() {
    while (io_uring_sq_space_left(&ring_) == 0) io_uring_submit(&ring_);
    return io_uring_get_sqe(&ring_);
  }

 private:
  io_uring ring_{};
};

// The kernel's table of the queue's requests, by tag.
class Descriptors {
 public:
  explicit Descriptors(const QueueSetup& setup) : size_bytes_(whole_pages(setup.device.queue_depth)) {
    table_ =
        ::mmap(nullptr, size_bytes_, PROT_READ, MAP_SHARED | MAP_POPULATE, setup.device_fd,
               static_cast<off_t>(UBLKSRV_CMD_BUF_OFFSET + setup.queue * whole_pages(UBLK_MAX_QUEUE_DEPTH)));
    if (table_ == MAP_FAILED) fail_errno("mapping a queue of a ublk device");
    ::madvise(table_, size_bytes_, MADV_DONTFORK);
  }
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors() { ::munmap(table_, size_bytes_); }

  const ublksrv_io_desc& operator[](uint16_t tag) const {
    return static_cast<const ublksrv_io_desc*>(table_)[tag];
  }

 private:
  static size_t whole_pages(size_t count) {
    return round_up(count * sizeof(ublksrv_io_desc), static_cast<uint64_t>(::getpagesize()));
  }

  size_t size_bytes_;
  void* table_;
};

class Queue {
 public:
  explicit Queue(const QueueSetup& setup)
      : setup_(setup),
        user_copy_((setup.device.flags & kUserCopy) != 0),
        zero_copy_((setup.device.flags & kAutoBufferRegistration) != 0),
        descriptors_(setup),
        buffers_(size_t{setup.device.queue_depth} * setup.device.max_io_buf_bytes),
        direct_reads_(setup.device.queue_depth),
        ring_(4U * setup.device.queue_depth),
        open_tags_(setup.device.queue_depth) {
    if (const int error = zero_copy_ ? io_uring_register_buffers_sparse(ring_.get(), open_tags_) : 0) {
      throw system_error(-error, "registering buffers for ublk");
    }
    for (uint16_t tag = 0; tag < open_tags_; ++tag) command(UBLK_IO_FETCH_REQ, tag, 0);
    watch(engine_.fd(), kEngine);
    watch(setup.stop_event, kStop);
    if (const int count = io_uring_submit(ring_.get()); count < 0)
      throw system_error(-count, "starting a ublk queue");
    // If the kernel refuses the commands, it does so at once. Check for that now, or starting the device
    // would block while the kernel waits for this queue.
    io_uring_cqe* early = nullptr;
    if (io_uring_peek_cqe(ring_.get(), &early) == 0 && early->res < 0) {
      throw system_error(-early->res, "starting a ublk queue");
    }
  }

  void run() {
    while (open_tags_ > 0) {
      io_uring_submit_and_wait(ring_.get(), 1);
      io_uring_cqe* completion = nullptr;
      while (open_tags_ > 0 && io_uring_peek_cqe(ring_.get(), &completion) == 0) {
        const uint64_t about = completion->user_data;
        const int result = completion->res;
        io_uring_cqe_seen(ring_.get(), completion);
        handle(static_cast<Event>(about & ~uint64_t{UINT16_MAX}), static_cast<uint16_t>(about), result);
      }
    }
  }

 private:
  // A read from the layers' files straight into the pages of the request.
  struct DirectRead {
    Disk::Pin pin;
    size_t segments_left = 0;
    uint64_t bytes_left = 0;
  };

  void handle(Event event, uint16_t tag, int result) {
    if (event == kRequest && result == UBLK_IO_RES_OK) {
      serve(tag);
    } else if (event == kRequest) {
      --open_tags_;
    } else if (event == kSegment) {
      finish_segment(tag, result);
    } else if (event == kEngine) {
      engine_.finish_ready();
      watch(engine_.fd(), kEngine);
    } else if (event == kTick) {
      tick();
    } else {
      open_tags_ = 0;
    }
  }

  // Starts the idle timer, which releases the buffers' memory when it expires. Releasing it is safe only if
  // we copy the requests' data ourselves (`user_copy_`). Otherwise the kernel may fill a buffer at any
  // moment, and tell us only later.
  void note_use() {
    used_ = true;
    if (user_copy_ && !ticking_) await_tick();
  }

  void await_tick() {
    ticking_ = true;
    io_uring_sqe* entry = ring_.next_entry();
    io_uring_prep_timeout(entry, &idle_, 0, 0);
    entry->user_data = kTick;
  }

  void tick() {
    if (std::exchange(used_, false) || engine_.in_flight() > 0) return await_tick();
    ticking_ = false;
    buffers_.forget();
  }

  [[nodiscard]] uint64_t offset_of(uint16_t tag) const {
    return layer::Sector(descriptors_[tag].start_sector).bytes();
  }
  [[nodiscard]] uint64_t length_of(uint16_t tag) const {
    return layer::Sector(descriptors_[tag].nr_sectors).bytes();
  }
  [[nodiscard]] MutableBytes buffer_of(uint16_t tag) const {
    return buffers_.bytes().subspan(size_t{tag} * setup_.device.max_io_buf_bytes,
                                    setup_.device.max_io_buf_bytes);
  }
  [[nodiscard]] MutableBytes data_of(uint16_t tag) const { return buffer_of(tag).first(length_of(tag)); }
  [[nodiscard]] uint64_t position_of(uint16_t tag) const {
    return UBLKSRV_IO_BUF_OFFSET + (uint64_t{setup_.queue} << kQueueShift | uint64_t{tag} << kTagShift);
  }

  void serve(uint16_t tag) {
    if (!disk_) disk_ = setup_.disk();
    note_use();
    switch (ublksrv_get_op(&descriptors_[tag])) {
      case UBLK_IO_OP_READ:
        if (!start_direct_read(tag)) read(tag);
        return;
      case UBLK_IO_OP_WRITE:
        return changed(tag, disk_->attempt([&] {
          if (user_copy_) pread_exact(setup_.device_fd, data_of(tag), position_of(tag), "a ublk request");
          disk_->write(offset_of(tag), data_of(tag));
        }));
      case UBLK_IO_OP_DISCARD:
      case UBLK_IO_OP_WRITE_ZEROES:
        return changed(tag, disk_->attempt([&] { disk_->zero(offset_of(tag), length_of(tag)); }));
      case UBLK_IO_OP_FLUSH:
        return engine_.offload(disk_, &Disk::flush, [this, tag](int error) { finish(tag, error); });
      default:
        return finish(tag, EOPNOTSUPP);
    }
  }

  void changed(uint16_t tag, int error) {
    if (error != 0 || (descriptors_[tag].op_flags & UBLK_IO_F_FUA) == 0) return finish(tag, error);
    engine_.offload(disk_, &Disk::flush, [this, tag](int flush_error) { finish(tag, flush_error); });
  }

  void read(uint16_t tag) {
    if (engine_.read_cached(*disk_, offset_of(tag), data_of(tag))) return finish_read(tag, 0);
    engine_.read(disk_, offset_of(tag), data_of(tag), [this, tag](int error) { finish_read(tag, error); });
  }

  void finish_read(uint16_t tag, int error) {
    if (error == 0 && user_copy_) {
      error = disk_->attempt(
          [&] { pwrite_all(setup_.device_fd, data_of(tag), position_of(tag), "a ublk request"); });
    }
    finish(tag, error);
  }

  // Starts a zero-copy read. Returns false if the read is not suitable, for example because part of it is not
  // in a local file.
  bool start_direct_read(uint16_t tag) {
    if (!zero_copy_ || length_of(tag) < kMinZeroCopyBytes) return false;
    Disk::Pin pin;
    try {
      pin = disk_->locate(offset_of(tag), data_of(tag), segments_);
    } catch (const Error&) {
      return false;
    }
    uint64_t local_bytes = 0;
    for (const Disk::Segment& segment : segments_) local_bytes += segment.fd >= 0 ? segment.into.size() : 0;
    if (local_bytes != length_of(tag) || segments_.size() > kMaxZeroCopySegments) return false;

    direct_reads_[tag] = {std::move(pin), segments_.size(), local_bytes};
    for (const Disk::Segment& segment : segments_) {
      io_uring_sqe* entry = ring_.next_entry();
      // Addresses in a request's registered buffer count from 0.
      io_uring_prep_read_fixed(entry, segment.fd,
                               reinterpret_cast<void*>(segment.into.data() - data_of(tag).data()),
                               static_cast<unsigned>(segment.into.size()), segment.offset_bytes, tag);
      entry->user_data = kSegment | tag;
    }
    return true;
  }

  void finish_segment(uint16_t tag, int result) {
    DirectRead& direct = direct_reads_[tag];
    direct.bytes_left -= static_cast<uint64_t>(std::max(result, 0));
    if (--direct.segments_left > 0) return;
    direct.pin.reset();
    if (direct.bytes_left != 0) return read(tag);
    disk_->count_zero_copy_read(length_of(tag));
    finish(tag, 0);
  }

  void finish(uint16_t tag, int error) {
    const uint8_t operation = ublksrv_get_op(&descriptors_[tag]);
    const bool has_data = operation == UBLK_IO_OP_READ || operation == UBLK_IO_OP_WRITE;
    command(UBLK_IO_COMMIT_AND_FETCH_REQ, tag,
            error != 0 ? -error
            : has_data ? static_cast<int>(length_of(tag))
                       : 0);
  }

  void command(uint32_t operation, uint16_t tag, int result) {
    io_uring_sqe* entry = ring_.next_entry();
    const uintptr_t buffer = user_copy_ ? 0 : reinterpret_cast<uintptr_t>(buffer_of(tag).data());
    setup_.control->prepare_queue_command(
        entry, setup_.device_fd, operation,
        {.q_id = setup_.queue, .tag = tag, .result = result, .addr = buffer});
    // The slot in which the kernel is to register the pages of the next request.
    if (zero_copy_) entry->addr = tag;
    entry->user_data = kRequest | tag;
  }

  void watch(int fd, Event event) {
    io_uring_sqe* entry = ring_.next_entry();
    io_uring_prep_poll_add(entry, fd, POLLIN);
    entry->user_data = event;
  }

  const QueueSetup& setup_;
  const bool user_copy_;  // we copy each request's data, and the kernel does not
  const bool zero_copy_;  // large reads go straight into the request's pages
  __kernel_timespec idle_ = kQueueIdleTime;
  bool ticking_ = false;
  bool used_ = false;  // a request has arrived since the last tick
  const Descriptors descriptors_;
  const Buffer buffers_;
  std::vector<DirectRead> direct_reads_;
  std::vector<Disk::Segment> segments_;
  std::shared_ptr<Disk> disk_;
  Ring ring_;
  uint16_t open_tags_;
  Engine engine_;  // declared last, because its destructor may still finish requests
};

}  // namespace

void serve_queue(const QueueSetup& setup, std::promise<void> ready) {
  // When this thread allocates memory, the kernel must not reclaim pages by writing to the device that the
  // thread serves, or the thread would deadlock.
  ::prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
  std::optional<Queue> queue;
  try {
    queue.emplace(setup);
  } catch (const std::exception&) {
    return ready.set_exception(std::current_exception());
  }
  ready.set_value();
  queue->run();
}

}  // namespace aenv::block::ublk
