#include "guest/protocol/link.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"

namespace aenv::agent {
namespace {

// A well-behaved guest has at most kWindowBytes of output in flight for a client. The limit is larger because
// that output may come in many small frames, each with a header.
constexpr size_t kMaxClientBacklogBytes = 16 * kWindowBytes;
constexpr size_t kMaxGuestBacklogBytes = kMiB;
constexpr size_t kEntropyBytes = 32;
// After a greeting, the guest's clock is behind by at most the time that the greeting took. A greeting that
// takes longer than this is repeated.
constexpr Milliseconds kClockTolerance{250};
constexpr int kMaxClockCorrections = 8;

UniqueFd make_event() { return checked_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "making an eventfd"); }

uint64_t wall_clock_ns() {
  return static_cast<uint64_t>(
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
}

short events_for(bool read, const FrameWriter& writer) {
  return static_cast<short>((read ? POLLIN : 0) | (writer.pending_bytes() > 0 ? POLLOUT : 0));
}

}  // namespace

Link::Link(UniqueFd listener, SecretsObserver on_secrets)
    : listener_(std::move(listener)),
      wake_(make_event()),
      broken_(make_event()),
      on_secrets_(std::move(on_secrets)) {
  if (listener_) set_nonblocking(listener_.get());
  forwarder_ = std::thread([this] { forward_frames(); });
}

Link::~Link() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake();
  forwarder_.join();
}

void Link::wake() const { ::eventfd_write(wake_.get(), 1); }

void Link::connect(UniqueFd guest) {
  set_nonblocking(guest.get());
  const std::lock_guard lock(mutex_);
  guest_ = std::move(guest);
  from_guest_ = {};
  to_guest_ = {};
  wake();
}

uint32_t Link::greet(Hello hello, Deadline deadline) {
  if (hello.reason != HelloReason::kCarryOn) hello.entropy = random_bytes(kEntropyBytes);
  for (int attempt = 0;; ++attempt) {
    const auto began = Clock::now();
    hello.time_ns = wall_clock_ns();
    const Answer answer = ask(FrameType::kHello, encode(hello), deadline);
    if (!answer.error.empty()) fail(ErrorCode::kFailed, "in the guest: {}", answer.error.substr(0, 500));
    if (Clock::now() - began < kClockTolerance || attempt == kMaxClockCorrections) return answer.protocol;
    hello = {};
  }
}

void Link::freeze(Deadline deadline) { ask(FrameType::kFreeze, {}, deadline); }

Answer Link::ask(FrameType type, std::string_view payload, Deadline deadline) {
  std::unique_lock lock(mutex_);
  answer_.reset();
  freeze_confirmed_ = false;
  frozen_ = type == FrameType::kFreeze;
  to_guest_.add({type, ++last_request_, payload});
  if (!frozen_) to_guest_.add_all(held_);
  wake();
  answered_.wait_until(lock, deadline.time(), [&] { return answer_ || !guest_; });
  if (answer_) return *answer_;
  if (!guest_) throw Error(ErrorCode::kDisconnected, "the guest stopped");
  throw Error(ErrorCode::kNoAnswer, "the guest did not answer in time");
}

UniqueFd Link::open_client() {
  auto [ours, theirs] = make_socket_pair();
  const std::lock_guard lock(mutex_);
  add_client(std::move(ours));
  wake();
  return std::move(theirs);
}

Clock::time_point Link::last_client() const {
  const std::lock_guard lock(mutex_);
  const bool waiting = listener_ && wait_readable(listener_.get(), Deadline::after({}));
  return waiting || !clients_.empty() ? Clock::now() : client_left_;
}

std::string Link::why_broken() const {
  const std::lock_guard lock(mutex_);
  return why_broken_;
}

void Link::add_client(UniqueFd socket) {
  set_nonblocking(socket.get());
  while (clients_.contains(++last_channel_)) {
  }
  clients_[last_channel_].socket = std::move(socket);
}

void Link::forward_frames() {
  std::unique_lock lock(mutex_);
  bool can_accept = true;
  while (!stopping_) {
    enum { kWake, kListener, kGuest, kFirstClient };
    const bool take_input = !frozen_ && to_guest_.pending_bytes() < kMaxGuestBacklogBytes;
    std::vector<pollfd> fds{{wake_.get(), POLLIN, 0},
                            {can_accept ? listener_.get() : -1, POLLIN, 0},
                            {guest_.get(), events_for(true, to_guest_), 0}};
    std::vector<ChannelId> channels;
    for (const auto& [channel, client] : clients_) {
      fds.push_back({client.socket.get(), events_for(take_input, client.writer), 0});
      channels.push_back(channel);
    }
    lock.unlock();
    ::poll(fds.data(), fds.size(), can_accept ? -1 : 100);
    lock.lock();

    eventfd_t count = 0;
    if (fds[kWake].revents != 0) ::eventfd_read(wake_.get(), &count);
    can_accept = true;
    try {
      if (UniqueFd socket = fds[kListener].revents != 0 ? accept_client(listener_.get()) : UniqueFd()) {
        add_client(std::move(socket));
      }
    } catch (const Error&) {
      can_accept = false;  // out of descriptors: new clients wait until others leave
    }
    for (size_t i = 0; i < channels.size(); ++i) {
      const auto client = clients_.find(channels[i]);
      if (serve_client(client->first, client->second, fds[kFirstClient + i].revents)) continue;
      send_to_guest({FrameType::kClose, client->first, {}});
      clients_.erase(client);
      client_left_ = Clock::now();
    }
    if (guest_) serve_guest(fds[kGuest].revents);
  }
  for (auto& [channel, client] : clients_) client.writer.write_to(client.socket.get());
}

bool Link::serve_client(ChannelId channel, Client& client, short events) {
  if ((events & POLLOUT) != 0 && !client.writer.write_to(client.socket.get())) return false;
  if ((events & ~POLLOUT) == 0) return true;
  if (!client.reader.read_from(client.socket.get())) return false;
  try {
    while (const auto frame = client.reader.next()) {
      if (frame->type < FrameType::kRun) return false;
      if (frame->type == FrameType::kRun && on_secrets_) on_secrets_(decode<Run>(frame->payload).secrets);
      send_to_guest({frame->type, channel, frame->payload});
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

void Link::serve_guest(short events) {
  try {
    const bool open = (events & ~POLLOUT) == 0 || from_guest_.read_from(guest_.get());
    while (const auto frame = from_guest_.next()) deliver(*frame);
    if (!open || !to_guest_.write_to(guest_.get())) lose_guest("the guest stopped");
  } catch (const Error& error) {
    lose_guest(error.what());
  }
}

void Link::deliver(const Frame& frame) {
  if (frame.type == FrameType::kAnswer) {
    // Ignore the answer to a request that was given up, or never made.
    if (frame.channel != last_request_ || last_request_ == 0) return;
    answer_ = decode<Answer>(frame.payload);
    freeze_confirmed_ = frozen_;
    answered_.notify_all();
    return;
  }
  const auto found = clients_.find(frame.channel);
  if (found == clients_.end()) return;
  Client& client = found->second;
  const bool was_idle = client.writer.pending_bytes() == 0;
  client.writer.add(frame);
  if (was_idle) client.writer.write_to(client.socket.get());
  if (client.writer.pending_bytes() > kMaxClientBacklogBytes) {
    client.writer = {};
    ::shutdown(client.socket.get(), SHUT_RDWR);
  }
}

void Link::lose_guest(std::string reason) {
  guest_.reset();
  answered_.notify_all();
  if (freeze_confirmed_) return;
  why_broken_ = std::move(reason);
  ::eventfd_write(broken_.get(), 1);
}

}  // namespace aenv::agent
