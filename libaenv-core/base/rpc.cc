#include "base/rpc.h"

#include <array>

#include "base/json.h"
#include "base/socket.h"

namespace aenv {
namespace {

constexpr uint32_t kMaxMessageBytes = 64 * kMiB;
constexpr std::chrono::seconds kReplyTimeout{10};

Error peer_gone(std::string_view peer) {
  return {ErrorCode::kDisconnected, fmt::format("{} went away before it answered", peer)};
}

size_t receive_up_to(int socket, MutableBytes buffer, std::string_view peer, Deadline deadline,
                     std::vector<UniqueFd>& fds) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const size_t count = receive_some(socket, buffer.subspan(filled), peer, deadline, fds);
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

Json error_reply(const Error& error) { return {{"error", ErrorMessage::of(error)}}; }

// Returns the error of the next reply, or else puts its result in `result`.
std::optional<ErrorMessage> receive_outcome(int socket, Json& result, std::string_view peer,
                                            Deadline deadline, std::vector<UniqueFd>* fds) {
  Json reply;
  if (!receive_message(socket, reply, peer, deadline, fds)) throw peer_gone(peer);
  return decoding(fmt::format("the reply of {}", peer), [&]() -> std::optional<ErrorMessage> {
    if (reply.contains("error")) return reply.at("error").get<ErrorMessage>();
    result = std::move(reply.at("result"));
    return std::nullopt;
  });
}

// The daemons and supervisors of release 9e763e8 keep running after aenv is upgraded. They have no error
// codes, and tell these failures apart by an errno, both in what they send and in what they receive.
constexpr auto kErrnosOfFirstRelease =
    std::to_array<std::pair<ErrorCode, int>>({{ErrorCode::kNoFreeDevice, EUSERS},
                                              {ErrorCode::kDiskFull, ENOSPC},
                                              {ErrorCode::kDiskFull, EDQUOT},
                                              {ErrorCode::kLowDiskSpace, ENOSPC},
                                              {ErrorCode::kDisconnected, ECONNRESET},
                                              {ErrorCode::kDisconnected, EPIPE},
                                              {ErrorCode::kStopping, ECONNRESET},
                                              {ErrorCode::kNoAnswer, ETIMEDOUT},
                                              {ErrorCode::kVmmRefused, EPROTO}});

}  // namespace

ErrorMessage ErrorMessage::of(const Error& error) {
  ErrorMessage message{std::string(name_of(error.code())), exit_status_of(error.code()), error.what(),
                       error.error_number()};
  for (const auto& [code, number] : kErrnosOfFirstRelease) {
    if (code == error.code() && message.error_number == 0) message.error_number = number;
  }
  return message;
}

Error ErrorMessage::to_error() const {
  ErrorCode fallback = code_of_exit_status(exit_status);
  for (const auto& [known, number] : kErrnosOfFirstRelease) {
    if (number == error_number && exit_status_of(known) == exit_status) fallback = known;
  }
  return {code_named(code, fallback), message, error_number};
}

void serialize(Codec& codec, ErrorMessage& error) {
  codec.allow_any_bytes();
  codec.defaulted("code", error.code);
  codec.required("kind", error.exit_status);
  codec.required("message", error.message);
  codec.required("errno", error.error_number);
}

void send_message(int socket, const Json& message, std::string_view peer, Deadline deadline,
                  std::span<const int> fds) {
  std::string frame = std::string(4, '\0') + dump_json(message);
  store_le(as_mutable_bytes(frame).data(), static_cast<uint32_t>(frame.size() - 4));
  try {
    send_all(socket, as_bytes(frame), peer, deadline, fds);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDisconnected) throw peer_gone(peer);
    throw;
  }
}

bool receive_message(int socket, Json& message, std::string_view peer, Deadline deadline,
                     std::vector<UniqueFd>* fds) {
  std::vector<UniqueFd> unwanted;
  std::vector<UniqueFd>& received = fds != nullptr ? *fds : unwanted;
  std::array<std::byte, 4> header{};
  const size_t count = receive_up_to(socket, header, peer, deadline, received);
  if (count == 0) return false;
  if (count < header.size()) throw peer_gone(peer);
  const auto length = load_le<uint32_t>(header.data());
  if (length > kMaxMessageBytes) fail(ErrorCode::kDamaged, "{} sent a message of {} bytes", peer, length);
  std::string text(length, '\0');
  if (receive_up_to(socket, as_mutable_bytes(text), peer, deadline, received) < length) throw peer_gone(peer);
  message = parse_json(text, fmt::format("a message from {}", peer));
  return true;
}

Json receive_reply(int socket, std::string_view peer, Deadline deadline, std::vector<UniqueFd>* fds) {
  Json result;
  if (const auto error = receive_outcome(socket, result, peer, deadline, fds)) throw error->to_error();
  return result;
}

std::variant<Document, ErrorMessage> receive_result_or_error(int socket, std::string_view peer,
                                                             Deadline deadline) {
  Json result;
  if (auto error = receive_outcome(socket, result, peer, deadline, nullptr)) return std::move(*error);
  return Document(std::move(result));
}

void send_document(int socket, const Document& message, std::string_view peer, Deadline deadline) {
  send_message(socket, message.json(), peer, deadline);
}

Document call_with_document(int socket, const Document& request, std::string_view peer, Deadline deadline) {
  return Document(call(socket, request.json(), peer, deadline));
}

Document receive_result(int socket, std::string_view peer, Deadline deadline) {
  return Document(receive_reply(socket, peer, deadline));
}

std::optional<Document> receive_document(int socket, std::string_view peer, Deadline deadline,
                                         std::vector<UniqueFd>* fds) {
  Json message;
  if (!receive_message(socket, message, peer, deadline, fds)) return std::nullopt;
  return Document(std::move(message));
}

bool reply_with_document(int socket, const std::function<Document()>& work) {
  return reply_with(socket, [&] { return work().json(); });
}

Json call(int socket, const Json& request, std::string_view peer, Deadline deadline) {
  send_message(socket, request, peer, deadline);
  return receive_reply(socket, peer, deadline);
}

bool reply_with(int socket, const std::function<Json()>& work) {
  Json reply;
  try {
    reply = {{"result", work()}};
  } catch (const std::exception& error) {
    reply = error_reply(as_error(error));
  }
  try {
    send_message(socket, reply, "the client", Deadline::after(kReplyTimeout));
  } catch (const Error&) {
    // The client has gone. Any command may be killed while it waits for a reply.
  }
  return reply.contains("result");
}

}  // namespace aenv
