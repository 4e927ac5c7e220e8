#include "image/lazy/client_threads.h"

#include <sys/socket.h>

#include "base/socket.h"

namespace aenv::lazy {

void ClientThreads::accept(int listener) {
  constexpr Milliseconds kPause{250};
  Client& client = clients_.emplace_back();
  try {
    client.socket = accept_client(listener);
    client.thread = std::jthread([this, &client] {
      try {
        if (client.socket) serve_(client.socket.get());
      } catch (const std::exception&) {
        // Any client may give up, or be killed, while it waits.
      }
      ::shutdown(client.socket.get(), SHUT_RDWR);
      client.done = true;
      if (on_done_) on_done_();
    });
  } catch (const std::exception& error) {
    // The process has run out of descriptors or threads, so pause before accepting again.
    clients_.pop_back();
    log_.warn(error.what());
    std::this_thread::sleep_for(kPause);
  }
}

void ClientThreads::forget_done() {
  clients_.remove_if([](const Client& client) { return client.done.load(); });
}

void ClientThreads::hang_up() {
  for (const Client& client : clients_) ::shutdown(client.socket.get(), SHUT_RDWR);
}

}  // namespace aenv::lazy
