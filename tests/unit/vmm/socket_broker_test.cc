#include "vmm/qemu/socket_broker.h"

#include <array>

#include "base/socket.h"
#include "unit/support.h"

namespace aenv::vmm {
namespace {

size_t connections_given(int link, uint8_t index) {
  std::byte byte{index};
  std::vector<UniqueFd> fds;
  send_all(link, {&byte, 1}, "the broker", Deadline::never());
  EXPECT_EQ(receive_some(link, {&byte, 1}, "the broker", Deadline::never(), fds), 1);
  return fds.size();
}

TEST(SocketBroker, ConnectsOnlyToItsListAndAgainAfterTheServerRestarts) {
  const test::Scratch scratch;
  UniqueFd server = listen_unix(scratch / "disk");
  auto [ours, theirs] = make_socket_pair();
  const SocketBroker broker(std::move(theirs), {Path(), scratch / "disk"});
  EXPECT_EQ(connections_given(ours.get(), 1), 1);
  EXPECT_TRUE(accept_client(server.get()));
  for (const uint8_t unlisted : std::to_array<uint8_t>({0, 2, 255}))
    EXPECT_EQ(connections_given(ours.get(), unlisted), 0);
  server = UniqueFd();
  EXPECT_EQ(connections_given(ours.get(), 1), 0);
  server = listen_unix(scratch / "disk");
  EXPECT_EQ(connections_given(ours.get(), 1), 1);
}

}  // namespace
}  // namespace aenv::vmm
