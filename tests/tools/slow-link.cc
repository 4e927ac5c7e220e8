// slow-link PORT TO-PORT ROUND-TRIP-MS MBIT-PER-SECOND COUNT-FILE
// A TCP proxy on loopback that behaves like a long, narrow link. All connections share its bandwidth, and
// making one costs a round trip. COUNT-FILE always holds the number of bytes that the server has sent.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/units.h"

namespace {

using namespace aenv;

// One direction of the link.
class Wire {
 public:
  Wire(Clock::duration delay, uint64_t megabits, UniqueFd count_file)
      : delay_(delay), megabits_(megabits), count_file_(std::move(count_file)) {
    send(0);
  }

  // Returns when these bytes have left. The result is when they arrive.
  Clock::time_point send(size_t size_bytes) {
    std::unique_lock lock(mutex_);
    free_at_ = std::max(free_at_, Clock::now()) + std::chrono::nanoseconds(size_bytes * 8000 / megabits_);
    const Clock::time_point sent_at = free_at_;
    count_ += size_bytes;
    if (count_file_) pwrite_all(count_file_.get(), as_bytes(fmt::format("{}\n", count_)), 0, "the count");
    lock.unlock();
    // A little early, so that waking late costs no bandwidth.
    std::this_thread::sleep_until(sent_at - Milliseconds(3));
    return sent_at + delay_;
  }

 private:
  const Clock::duration delay_;
  const uint64_t megabits_;
  const UniqueFd count_file_;
  std::mutex mutex_;
  Clock::time_point free_at_;
  uint64_t count_ = 0;
};

void relay(int from, int to, Wire& wire) {
  std::mutex mutex;
  std::condition_variable filled;
  std::deque<std::pair<Clock::time_point, std::string>> in_flight;  // ends with an empty one
  const std::jthread deliverer([&] {
    for (bool more = true; more;) {
      std::unique_lock lock(mutex);
      filled.wait(lock, [&] { return !in_flight.empty(); });
      const auto packet = std::move(in_flight.front());
      in_flight.pop_front();
      lock.unlock();
      std::this_thread::sleep_until(packet.first);
      more = !packet.second.empty();
      try {
        send_all(to, as_bytes(packet.second), "a peer", Deadline::never());
      } catch (const Error&) {
        ::shutdown(from, SHUT_RDWR);
      }
    }
    ::shutdown(to, SHUT_WR);
  });
  for (bool more = true; more;) {
    std::string bytes(16 * kKiB, '\0');
    bytes.resize(static_cast<size_t>(std::max<ssize_t>(::read(from, bytes.data(), bytes.size()), 0)));
    more = !bytes.empty();
    const Clock::time_point arrival = wire.send(bytes.size());
    const std::scoped_lock lock(mutex);
    in_flight.emplace_back(arrival, std::move(bytes));
    filled.notify_one();
  }
}

// Binds or connects. Empty on failure.
UniqueFd loopback_socket(int (*call)(int, const sockaddr*, socklen_t), uint64_t port) {
  UniqueFd fd = checked_fd(::socket(AF_INET, SOCK_STREAM, 0), "making a socket");
  const int on = 1;
  ::setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{AF_INET, htons(static_cast<uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
  if (call(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) fd.reset();
  return fd;
}

[[noreturn]] void run(char** argv) {
  const uint64_t to_port = parse_count(argv[2], 1, 65535);
  const std::chrono::microseconds round_trip(parse_count(argv[3], 0, 60'000) * 1000);
  const uint64_t megabits = parse_count(argv[4], 1, 100'000);
  static Wire up(round_trip / 2, megabits, {});
  static Wire down(round_trip / 2, megabits, open_file(argv[5], O_WRONLY | O_CREAT | O_TRUNC));
  const UniqueFd listener = loopback_socket(::bind, parse_count(argv[1], 1, 65535));
  if (!listener || ::listen(listener.get(), SOMAXCONN) != 0) fail_errno("listening on port {}", argv[1]);
  for (;;) {
    std::thread([client = accept_client(listener.get()), to_port, round_trip] {
      std::this_thread::sleep_for(round_trip);
      const UniqueFd server = loopback_socket(::connect, to_port);
      if (!client || !server) return;
      const std::jthread requests([&] { relay(client.get(), server.get(), up); });
      relay(server.get(), client.get(), down);
    }).detach();
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 6) fail(ErrorCode::kUsage, "needs PORT TO-PORT ROUND-TRIP-MS MBIT-PER-SECOND COUNT-FILE");
    run(argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "slow-link: %s\n", error.what());
    return 1;
  }
}
