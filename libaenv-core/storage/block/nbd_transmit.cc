#include <sys/sendfile.h>
#include <sys/socket.h>

#include "storage/block/buffer.h"
#include "storage/block/engine.h"
#include "storage/block/nbd_protocol.h"

namespace aenv::block::nbd {
namespace {

// Replies are sent in batches. The batches are small, so that the client can work on one batch while we
// prepare the next.
constexpr size_t kBatchBytes = 32 * kKiB;
constexpr size_t kReceiveBytes = 256 * kKiB;
constexpr size_t kMaxInFlight = 128;
constexpr size_t kMaxBytesInFlight = 64 * kMiB;
// After this long without activity, a connection gives the memory of its buffers back to the host.
constexpr std::chrono::seconds kIdle{2};

struct Request {
  uint16_t flags;
  uint16_t command;
  uint64_t cookie;
  uint64_t offset_bytes;
  uint32_t length_bytes;
};

class Connection {
 public:
  Connection(int socket, std::shared_ptr<Disk> disk) : socket_(socket), disk_(std::move(disk)) {}

  void run() {
    while (open_) {
      while (open_ && has_room() && serve_next()) {
      }
      send_replies();
      if (open_) await_work();
    }
    engine_.finish_all();
    send_replies();
  }

 private:
  [[nodiscard]] bool has_room() const {
    return engine_.in_flight() < kMaxInFlight && bytes_in_flight_ < kMaxBytesInFlight;
  }

  void await_work() {
    // While requests keep coming and none is in flight, no poll is needed.
    if (engine_.in_flight() == 0 && receive()) return;
    std::array<pollfd, 2> fds{{{engine_.fd(), POLLIN, 0}, {has_room() ? socket_ : -1, POLLIN, 0}}};
    if (!poll_until(fds, Deadline::after(kIdle))) {
      if (received_.empty()) input_.forget();
      output_.forget();
      poll_until(fds, Deadline::never());
    }
    if (fds[0].revents != 0) engine_.finish_ready();
    if (fds[1].revents != 0) receive();
  }

  // Receives more bytes. Returns false if no bytes have arrived.
  bool receive() {
    const MutableBytes space = input_.bytes();
    if (!received_.empty() && received_.data() != space.data()) {
      std::memmove(space.data(), received_.data(), received_.size());
    }
    const size_t kept = received_.size();
    // After a large write, receive no more than the next header, so that the memmove above moves little.
    const size_t wanted = std::max(kReceiveBytes, awaited_bytes_ + kRequestBytes);
    const ssize_t count = ::recv(socket_, &space[kept], wanted - kept, MSG_DONTWAIT);
    received_ = space.first(kept + static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (count <= 0) open_ = false;
    return true;
  }

  // Serves one request. Returns false if the next request has not arrived completely.
  bool serve_next() {
    awaited_bytes_ = kRequestBytes;
    if (received_.size() < kRequestBytes) return false;
    const Request request{load_be<uint16_t>(&received_[4]), load_be<uint16_t>(&received_[6]),
                          load_be<uint64_t>(&received_[8]), load_be<uint64_t>(&received_[16]),
                          load_be<uint32_t>(&received_[24])};
    const size_t payload_bytes = request.command == kWrite ? request.length_bytes : 0;
    if (load_be<uint32_t>(received_.data()) != kRequestMagic || payload_bytes > kMaxPayloadBytes) {
      open_ = false;
      return false;
    }
    awaited_bytes_ += payload_bytes;
    if (received_.size() < awaited_bytes_) return false;
    const ByteView payload = received_.subspan(kRequestBytes, payload_bytes);
    received_ = received_.subspan(awaited_bytes_);
    awaited_bytes_ = kRequestBytes;
    serve(request, payload);
    return true;
  }

  void serve(const Request& request, ByteView payload) {
    switch (request.command) {
      case kRead:
        return read(request);
      case kWrite:
        return changed(request, disk_->attempt([&] { disk_->write(request.offset_bytes, payload); }));
      case kTrim:
      case kWriteZeroes:
        return changed(request,
                       disk_->attempt([&] { disk_->zero(request.offset_bytes, request.length_bytes); }));
      case kFlush:
        return flush(request);
      case kDisconnect:
        open_ = false;
        return;
      default:
        return reply(request.cookie, EINVAL);
    }
  }

  void read(const Request& request) {
    const size_t length = request.length_bytes;
    if (length > kMaxPayloadBytes) return reply(request.cookie, EINVAL);
    const Disk::Pin pin = engine_.read_cached(*disk_, request.offset_bytes, next_payload(length), &lent_);
    if (pin) return reply(request.cookie, 0, length);
    lent_.clear();
    const std::shared_ptr<std::byte[]> data(new std::byte[length]);
    bytes_in_flight_ += length;
    engine_.read(disk_, request.offset_bytes, {data.get(), length},
                 [this, data, length, cookie = request.cookie](int error) {
                   bytes_in_flight_ -= length;
                   std::memcpy(next_payload(length).data(), data.get(), length);
                   reply(cookie, error, error == 0 ? length : 0);
                 });
  }

  void changed(const Request& request, int error) {
    if (error == 0 && (request.flags & kForceUnitAccess) != 0) return flush(request);
    reply(request.cookie, error);
  }

  void flush(const Request& request) {
    engine_.offload(disk_, &Disk::flush,
                    [this, cookie = request.cookie](int error) { reply(cookie, error); });
  }

  // Where the data of the next reply goes.
  [[nodiscard]] MutableBytes next_payload(size_t length) const {
    return output_.bytes().subspan(unsent_bytes_ + kReplyBytes, length);
  }

  // Queues a reply. `error` is sent unchanged, because NBD uses Linux's errno values.
  void reply(uint64_t cookie, int error, size_t payload_bytes = 0) {
    std::byte* header = &output_.bytes()[unsent_bytes_];
    store_be(header, kReplyMagic);
    store_be(header + 4, static_cast<uint32_t>(error));
    store_be(header + 8, cookie);
    unsent_bytes_ += kReplyBytes + payload_bytes;
    if (unsent_bytes_ >= kBatchBytes || !lent_.empty()) send_replies();
  }

  void send_replies() {
    ByteView rest = output_.bytes().first(std::exchange(unsent_bytes_, 0));
    for (const Disk::Segment& segment : lent_) {
      const auto before = static_cast<size_t>(segment.into.data() - rest.data());
      send_bytes(rest.first(before));
      auto offset = static_cast<off_t>(segment.offset_bytes);
      send_whole(segment.into.size(),
                 [&](size_t left) { return ::sendfile(socket_, segment.fd, &offset, left); });
      rest = rest.subspan(before + segment.into.size());
    }
    lent_.clear();
    send_bytes(rest);
  }

  void send_bytes(ByteView bytes) {
    send_whole(bytes.size(),
               [&](size_t left) { return ::send(socket_, bytes.last(left).data(), left, MSG_NOSIGNAL); });
  }

  template <typename Send>
  void send_whole(size_t left, Send&& send_some) {
    while (left > 0) {
      const ssize_t count = send_some(left);
      if (count > 0) {
        left -= static_cast<size_t>(count);
      } else if (count < 0 && errno == EAGAIN) {
        pollfd writable{socket_, POLLOUT, 0};
        poll_until({&writable, 1}, Deadline::never());
      } else if (count == 0 || errno != EINTR) {
        // The reply was cut short, so the client could not parse anything that followed it. End the
        // connection.
        ::shutdown(socket_, SHUT_RDWR);
        open_ = false;
        return;
      }
    }
  }

  const int socket_;
  const std::shared_ptr<Disk> disk_;
  bool open_ = true;

  Buffer input_{kMaxPayloadBytes + 2 * kRequestBytes};
  ByteView received_;  // the part of `input_` that has been received and not yet served
  size_t awaited_bytes_ = kRequestBytes;

  Buffer output_{kBatchBytes + kReplyBytes + kMaxPayloadBytes};
  size_t unsent_bytes_ = 0;          // less than kBatchBytes between requests
  std::vector<Disk::Segment> lent_;  // parts of the last reply to send from their files, not from `output_`
  size_t bytes_in_flight_ = 0;

  Engine engine_;  // declared last, because its destructor may still send replies
};

}  // namespace

void transmit(int socket, const std::shared_ptr<Disk>& disk) {
  const int size = 4 * kMiB;
  ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
  Connection(socket, disk).run();
}

}  // namespace aenv::block::nbd
