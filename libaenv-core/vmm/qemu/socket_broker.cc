#include "vmm/qemu/socket_broker.h"

#include <sys/socket.h>

#include "base/error.h"
#include "base/socket.h"

namespace aenv::vmm {

SocketBroker::SocketBroker(UniqueFd link, std::vector<Path> sockets)
    : link_(std::move(link)), sockets_(std::move(sockets)), server_([this] { serve(); }) {}

SocketBroker::~SocketBroker() {
  ::shutdown(link_.get(), SHUT_RDWR);
  server_.join();
}

UniqueFd SocketBroker::try_connect(size_t index) const try {
  return index < sockets_.size() && !sockets_[index].empty() ? try_connect_unix(sockets_[index]) : UniqueFd();
} catch (const Error&) {
  return {};  // the VMM asks again
}

void SocketBroker::serve() const try {
  constexpr std::string_view kPeer = "the VMM";
  for (std::byte index{}; read_some(link_.get(), {&index, 1}, kPeer) == 1;) {
    const UniqueFd connection = try_connect(std::to_integer<size_t>(index));
    const int fd = connection.get();
    send_all(link_.get(), {&index, 1}, kPeer, Deadline::never(), std::span(&fd, connection ? 1 : 0));
  }
} catch (const Error&) {
  // The VMM has ended.
}

}  // namespace aenv::vmm
