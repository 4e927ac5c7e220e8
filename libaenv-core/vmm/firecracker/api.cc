#include "vmm/firecracker/api.h"

#include <array>

#include "base/json.h"
#include "base/socket.h"
#include "base/text.h"

namespace aenv::vmm {
namespace {

constexpr size_t kMaxReplyBytes = 64 * kKiB;
constexpr std::string_view kEndOfHead = "\r\n\r\n";

// A reply with no Content-Length header has no body.
uint64_t content_length_in(std::string_view head) {
  constexpr std::string_view kHeader = "content-length:";
  for (const std::string_view line : split(head, '\n')) {
    if (to_lower(line).starts_with(kHeader))
      return parse_unsigned(trim(line.substr(kHeader.size()))).value_or(UINT64_MAX);
  }
  return 0;
}

std::string fault_in(const std::string& body) {
  const Json json = parse_json(body, "Firecracker's reply");
  return decoding("Firecracker's reply", [&] { return json.at("fault_message").get<std::string>(); });
}

}  // namespace

Error firecracker_gone() { return {ErrorCode::kDisconnected, "Firecracker exited"}; }

void FirecrackerApi::call(std::string_view method, std::string_view path, const Json& body,
                          Deadline deadline) {
  const std::string text = dump_json(body);
  const std::string request =
      fmt::format("{} {} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {}{}{}", method, path,
                  text.size(), kEndOfHead, text);
  try {
    // First read and drop the replies to earlier calls that timed out or failed.
    for (; unanswered_ > 0; --unanswered_) receive(deadline);
    send_all(socket_.get(), as_bytes(request), "Firecracker", deadline);
    ++unanswered_;
    const Reply reply = receive(deadline);
    --unanswered_;
    if (!reply.accepted) throw Error(ErrorCode::kVmmRefused, "Firecracker: " + fault_in(reply.body));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDisconnected) throw firecracker_gone();
    throw;
  }
}

FirecrackerApi::Reply FirecrackerApi::receive(Deadline deadline) {
  size_t head_bytes = 0;
  while ((head_bytes = unread_.find(kEndOfHead)) == std::string::npos) read_more(deadline);
  head_bytes += kEndOfHead.size();
  const uint64_t body_bytes = content_length_in(std::string_view(unread_).substr(0, head_bytes));
  while (unread_.size() - head_bytes < body_bytes) read_more(deadline);
  Reply reply{unread_.starts_with("HTTP/1.1 20"), unread_.substr(head_bytes, body_bytes)};
  unread_.erase(0, head_bytes + body_bytes);
  return reply;
}

void FirecrackerApi::read_more(Deadline deadline) {
  if (unread_.size() > kMaxReplyBytes) fail(ErrorCode::kFailed, "Firecracker sent an endless reply");
  std::array<std::byte, 4 * kKiB> buffer;
  if (!wait_readable(socket_.get(), deadline))
    throw Error(ErrorCode::kNoAnswer, "Firecracker did not answer in time");
  const size_t count = read_some(socket_.get(), buffer, "Firecracker");
  if (count == 0) throw firecracker_gone();
  unread_ += as_text({buffer.data(), count});
}

}  // namespace aenv::vmm
