#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fd.h"
#include "guest/protocol/messages.h"

namespace aenv::agent {

// The host's end of the one connection to a guest agent. A thread of its own carries frames between that
// connection and any number of clients, each on a channel. It trusts nothing that the guest sends: a client's
// backlog is bounded, and a malformed frame breaks the link.
//
// A snapshot breaks the connection, so snapshots are taken while the link is frozen. Nothing is then in
// flight in either direction, and frames from clients are held back. A new link starts frozen, `greet` thaws
// it, and `freeze` freezes it again.
class Link {
 public:
  using SecretsObserver = std::function<void(const std::vector<std::string>& entries)>;

  // Clients connect to `listener`, which may be empty. The link's thread calls `on_secrets`, if it is set,
  // with the secrets of each command before the guest gets them.
  explicit Link(UniqueFd listener, SecretsObserver on_secrets = {});
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Replaces the connection. Call it only while the link is frozen.
  void connect(UniqueFd guest);
  // Thaws the link, and waits until the guest has its identity and the right time. Returns the agent's
  // protocol version. This function fills in the time and the entropy of `hello`.
  uint32_t greet(Hello hello, Deadline deadline);
  // Waits until the guest confirms that it will send nothing more. The link is frozen afterwards even if this
  // throws.
  void freeze(Deadline deadline);

  // Opens a connection for a client in this process, as if it had connected to the listener.
  UniqueFd open_client();
  // When a client was last connected. Returns the current time if a client is connected, or is waiting to be
  // accepted.
  [[nodiscard]] Clock::time_point last_client() const;

  // Polls readable once the connection has ended or gone wrong outside a freeze.
  [[nodiscard]] int broken_fd() const { return broken_.get(); }
  [[nodiscard]] std::string why_broken() const;

 private:
  struct Client {
    UniqueFd socket;
    FrameReader reader;
    FrameWriter writer;
  };

  Answer ask(FrameType type, std::string_view payload, Deadline deadline);
  void wake() const;
  // forward_frames is the link's thread. It holds the mutex except while it polls, and the functions after it
  // need the mutex held.
  void forward_frames();
  void add_client(UniqueFd socket);
  void serve_guest(short events);
  void deliver(const Frame& frame);
  bool serve_client(ChannelId channel, Client& client, short events);
  void send_to_guest(const Frame& frame) { (frozen_ ? held_ : to_guest_).add(frame); }
  void lose_guest(std::string reason);

  const UniqueFd listener_;
  const UniqueFd wake_;
  const UniqueFd broken_;
  const SecretsObserver on_secrets_;

  // Guards all the members below, which the link's thread and callers share. Above all, no client's frame can
  // be queued for the guest between the setting of frozen_ and the kFreeze frame, or ahead of the kHello that
  // thaws the link.
  mutable std::mutex mutex_;
  std::condition_variable answered_;
  UniqueFd guest_;
  FrameReader from_guest_;
  FrameWriter to_guest_;
  FrameWriter held_;
  bool frozen_ = true;
  bool freeze_confirmed_ = false;  // so the connection may end without the link being broken
  bool stopping_ = false;
  std::string why_broken_;
  ChannelId last_request_ = 0;
  std::optional<Answer> answer_;
  ChannelId last_channel_ = 0;
  std::map<ChannelId, Client> clients_;
  Clock::time_point client_left_ = Clock::now();
  std::thread forwarder_;
};

}  // namespace aenv::agent
