#include "net/tunnel.h"

#include <sys/socket.h>

#include <thread>

#include "base/socket.h"

namespace aenv::net {

Tunnel::Tunnel(Carrier carrier) {
  auto [ours, theirs] = make_socket_pair();
  set_nonblocking(ours.get());
  set_nonblocking(theirs.get());
  socket_ = std::make_shared<UniqueFd>(std::move(ours));
  std::promise<std::optional<Error>> end;
  end_ = end.get_future();
  std::thread([carrier = std::move(carrier), stream = std::move(theirs), socket = socket_,
               stop = stop_.get_token(), end = std::move(end)]() mutable {
    try {
      carrier(stream.get(), stop);
      end.set_value(std::nullopt);
    } catch (const std::exception& error) {
      // Closing a Unix socket that has unread input gives its peer ECONNRESET instead of an end of file.
      ::send(socket->get(), "", 1, MSG_NOSIGNAL);
      end.set_value(as_error(error));
    }
  }).detach();
}

void Tunnel::abort() {
  // In the other order, the function could pass on the end of its input as if that were a normal end.
  stop_.request_stop();
  ::shutdown(socket(), SHUT_RDWR);
}

}  // namespace aenv::net
