#pragma once

#include <condition_variable>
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
// A snapshot cuts the connection, so it is made while the link is frozen: nothing is then in flight in either
// direction, and what clients send waits. A new link is frozen too.
class Link {
 public:
  // Clients connect to `listener`, which may be empty.
  explicit Link(UniqueFd listener);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Replaces the connection. Only while frozen.
  void connect(UniqueFd guest);
  // Thaws the link, and waits until the guest has its identity and the right time. Returns its protocol
  // version. The time and the entropy are filled in here.
  uint32_t greet(Hello hello, Deadline deadline);
  // Waits until the guest has fallen silent. The link is frozen afterwards even if this throws.
  void freeze(Deadline deadline);

  // A connection like those to the listener.
  UniqueFd open_client();
  // When a client was last connected: now, if one is, or waits to be.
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
  // The rest is called with the mutex held.
  void carry();
  void add_client(UniqueFd socket);
  void serve_guest(short events);
  void deliver(const Frame& frame);
  bool serve_client(ChannelId channel, Client& client, short events);
  void send_to_guest(const Frame& frame) { (frozen_ ? held_ : to_guest_).add(frame); }
  void lose_guest(std::string reason);

  const UniqueFd listener_;
  const UniqueFd wake_;
  const UniqueFd broken_;

  mutable std::mutex mutex_;
  std::condition_variable answered_;
  UniqueFd guest_;
  FrameReader from_guest_;
  FrameWriter to_guest_;
  FrameWriter held_;
  bool frozen_ = true;
  bool silent_ = false;  // the guest has confirmed the freeze
  bool stopping_ = false;
  std::string why_broken_;
  ChannelId last_request_ = 0;
  std::optional<Answer> answer_;
  ChannelId last_channel_ = 0;
  std::map<ChannelId, Client> clients_;
  Clock::time_point client_left_ = Clock::now();
  std::thread carrier_;
};

}  // namespace aenv::agent
