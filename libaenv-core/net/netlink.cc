#include "net/netlink.h"

#include <vector>

#include "base/error.h"

namespace aenv::net {
namespace {

// The most that the kernel puts in one datagram.
constexpr size_t kAnswerBytes = 32 * kKiB;

// Returns what mnl_cb_run does, or -1 with errno set if nothing could be received.
int receive(int socket, int flags, uint32_t sequence, Netlink::Handler visit) {
  std::vector<char> buffer(kAnswerBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(::recv(socket, buffer.data(), buffer.size(), flags));
  if (count < 0) return -1;
  const auto pass_on = [](const nlmsghdr* message, void* data) {
    if (const auto& visitor = *static_cast<Netlink::Handler*>(data)) visitor(*message);
    return MNL_CB_OK;
  };
  return mnl_cb_run(buffer.data(), static_cast<size_t>(count), sequence, 0, pass_on, &visit);
}

}  // namespace

Netlink::Netlink(int protocol, uint32_t groups)
    : socket_(checked_fd(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol), "opening netlink")) {
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
  if (::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail_errno("opening netlink");
}

nlmsghdr* Netlink::begin(uint16_t type, int flags) {
  request_ = {};
  nlmsghdr* request = mnl_nlmsg_put_header(request_.data());
  request->nlmsg_type = type;
  request->nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | NLM_F_ACK | flags);
  request->nlmsg_seq = ++sequence_;
  return request;
}

void Netlink::send(std::string_view doing, const Handler& visit) {
  const size_t length = reinterpret_cast<const nlmsghdr*>(request_.data())->nlmsg_len;
  int result = ::send(socket_.get(), request_.data(), length, 0) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
  while (result == MNL_CB_OK) result = receive(socket_.get(), 0, sequence_, visit);
  if (result == MNL_CB_ERROR) fail_errno("{}", doing);
}

void read_notifications(int socket, const Netlink::Handler& visit) {
  // Bounded, so that a flood cannot keep the caller from its other work.
  for (int round = 0; round < 64; ++round) {
    if (receive(socket, MSG_DONTWAIT, 0, visit) < 0) return;
  }
}

ByteView attribute_of(const nlmsghdr& message, size_t header_bytes, uint16_t type) {
  const auto* end = static_cast<const char*>(mnl_nlmsg_get_payload_tail(&message));
  for (const auto* attribute =
           static_cast<const nlattr*>(mnl_nlmsg_get_payload_offset(&message, header_bytes));
       mnl_attr_ok(attribute, static_cast<int>(end - reinterpret_cast<const char*>(attribute)));
       attribute = mnl_attr_next(attribute)) {
    if (mnl_attr_get_type(attribute) == type)
      return {static_cast<const std::byte*>(mnl_attr_get_payload(attribute)),
              mnl_attr_get_payload_len(attribute)};
  }
  return {};
}

}  // namespace aenv::net
