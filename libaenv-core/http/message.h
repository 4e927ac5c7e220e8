#pragma once

#include <vector>

#include "http/stream.h"

// HTTP/1.1 on the wire.
namespace aenv::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

bool same_name(std::string_view first, std::string_view second);
// The first header of that name, in any letter case.
std::optional<std::string> find_header(const Headers& headers, std::string_view name);

struct Head {
  std::string method;  // of a request
  std::string target;
  int status = 0;  // of a response
  bool is_http_1_0 = false;
  Headers headers;
  std::optional<uint64_t> content_length;
  bool keep_alive = false;
  bool upgrade = false;
};

// Reads one message after another, in bounded memory. A malformed request is kUsage or kHeadersTooLarge, and
// a malformed response kUpstreamFailed.
class MessageReader {
 public:
  enum class Kind { kRequests, kResponses };
  static constexpr size_t kMaxHeadBytes = 32 * kKiB;

  MessageReader(Stream& stream, Kind kind);
  ~MessageReader();

  // Waits for the first bytes of the next message. Returns false if the stream ends first.
  bool await_message(Deadline deadline);
  // With `bodiless`, the message has no body whatever its headers say, as in a response to HEAD.
  Head read_head(Deadline deadline, bool bodiless = false);
  // Returns the next piece of the body, valid until the next call. It is empty at the end.
  std::string_view read_body(Deadline deadline);
  [[nodiscard]] bool body_is_over() const;
  // Whether `read_body` is sure not to wait.
  [[nodiscard]] bool has_input() const;
  // Returns the bytes that were read beyond the last message. After an upgrade, they belong to the new
  // protocol.
  std::string take_surplus();

  class Parser;

 private:
  bool fill(Deadline deadline);
  void advance(Deadline deadline);

  Stream& stream_;
  const Kind kind_;
  std::unique_ptr<Parser> parser_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

// Formats the first line, the headers and the blank line. CR, LF and NUL in a header's value become spaces,
// so that a value cannot inject a header.
std::string format_head(std::string_view first_line, const Headers& headers);
std::string status_line(int status);
// An empty chunk ends a body.
std::string format_chunk(std::string_view bytes);

}  // namespace aenv::http
