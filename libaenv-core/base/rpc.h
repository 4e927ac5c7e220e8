#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "base/codec.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json_fwd.h"

namespace aenv {

// Requests and replies between our own processes. A message is a 32-bit little-endian length and a JSON
// document; a reply is {"result": ...} or {"error": ErrorMessage}. `peer` names the other end
// in errors.

// An Error as it is sent to another process. A process of another release may not know the code, and then
// uses the exit status instead.
struct ErrorMessage {
  std::string code;  // empty if the sender is of release 9e763e8, which had no error codes
  int exit_status = 1;
  std::string message;
  int error_number = 0;

  static ErrorMessage of(const Error& error);
  [[nodiscard]] Error to_error() const;
};
void serialize(Codec& codec, ErrorMessage& error);

void send_message(int socket, const Json& message, std::string_view peer, Deadline deadline,
                  std::span<const int> fds = {});
// Returns false if the peer closed the connection between messages.
bool receive_message(int socket, Json& message, std::string_view peer, Deadline deadline,
                     std::vector<UniqueFd>* fds = nullptr);

// Waits for a reply, and returns its result or throws its error. A peer that goes away first is
// kDisconnected.
Json receive_reply(int socket, std::string_view peer, Deadline deadline,
                   std::vector<UniqueFd>* fds = nullptr);
Json call(int socket, const Json& request, std::string_view peer, Deadline deadline);

// Runs `work`, and sends what it returns or throws. Returns false if `work` threw. A client that has gone is
// ignored.
bool reply_with(int socket, const std::function<Json()>& work);

// Variants of the functions above, for callers whose messages are structs with a `serialize`. Those callers
// need not include base/json.h.

void send_document(int socket, const Document& message, std::string_view peer, Deadline deadline);
std::optional<Document> receive_document(int socket, std::string_view peer, Deadline deadline,
                                         std::vector<UniqueFd>* fds = nullptr);
Document receive_result(int socket, std::string_view peer, Deadline deadline);
Document call_with_document(int socket, const Document& request, std::string_view peer, Deadline deadline);
bool reply_with_document(int socket, const std::function<Document()>& work);

// Like receive_result, but returns an error that the peer sent instead of throwing it.
std::variant<Document, ErrorMessage> receive_result_or_error(int socket, std::string_view peer,
                                                             Deadline deadline);

}  // namespace aenv
