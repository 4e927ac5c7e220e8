#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/codec.h"
#include "base/fd.h"
#include "base/json_fwd.h"

namespace aenv {

// Requests and replies between our own processes. A message is a 32-bit little-endian length and a JSON
// document; a reply is {"result": ...} or {"error": ErrorMessage}. `peer` names the other end
// in errors.

// An Error on its way to another process. A process of another release may not know the code, and then goes
// by the exit status.
struct ErrorMessage {
  std::string code;
  int exit_status = 1;
  std::string message;
  int error_number = 0;

  static ErrorMessage of(const Error& error);
  [[nodiscard]] Error to_error() const;
};
void serialize(Codec& codec, ErrorMessage& error);

void send_message(int socket, const Json& message, std::string_view peer, Deadline deadline,
                  std::span<const int> fds = {});
// False if the peer closed the connection between messages.
bool receive_message(int socket, Json& message, std::string_view peer, Deadline deadline,
                     std::vector<UniqueFd>* fds = nullptr);

// Waits for a reply, and returns its result or throws its error. A peer that goes away first is
// kDisconnected.
Json receive_reply(int socket, std::string_view peer, Deadline deadline,
                   std::vector<UniqueFd>* fds = nullptr);
Json call(int socket, const Json& request, std::string_view peer, Deadline deadline);

// Runs `work`, and sends what it returns or throws. False if `work` threw. A client that has gone is ignored.
bool reply_with(int socket, const std::function<Json()>& work);

// The same three, for callers whose messages are structs.
std::optional<Document> receive_document(int socket, std::string_view peer, Deadline deadline,
                                         std::vector<UniqueFd>* fds = nullptr);
Document receive_result(int socket, std::string_view peer, Deadline deadline);
bool reply_with_document(int socket, const std::function<Document()>& work);

}  // namespace aenv
