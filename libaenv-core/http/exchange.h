#pragma once

#include "http/fields.h"
#include "http/message.h"
#include "http/status.h"

namespace aenv::http {

// One request and its reply. One thread may read the body while another writes the reply.
class Exchange {
 public:
  static constexpr size_t kMaxJsonBytes = kMiB;

  // The client may stall for `stall_timeout` at a time.
  Exchange(Stream& stream, MessageReader& reader, Head head, Milliseconds stall_timeout);

  [[nodiscard]] const Head& head() const { return head_; }
  // The path as it was sent, without the query.
  [[nodiscard]] std::string_view path() const;
  [[nodiscard]] std::optional<std::string> header(std::string_view name) const {
    return find_header(head_.headers, name);
  }
  // "http" or "https", as the client sees it. A proxy in front of us may say which in X-Forwarded-Proto.
  [[nodiscard]] std::string scheme() const;
  // The Content-Type in lower case, without parameters.
  [[nodiscard]] std::string media_type() const;
  [[nodiscard]] std::optional<std::string> query(std::string_view name) const;
  // All the values of a parameter, whether it is repeated or has commas between them.
  [[nodiscard]] std::vector<std::string> query_list(std::string_view name) const;
  [[nodiscard]] std::optional<uint64_t> query_number(std::string_view name, uint64_t min, uint64_t max) const;

  // Sends "100 Continue" to a client that waits for it. Reading the body does this too.
  void invite_body();
  // Returns the next piece of the body, valid until the next call. It is empty at the end.
  std::string_view read_body() { return read_body(Deadline::after(stall_timeout_)); }
  std::string_view read_body(Deadline deadline);
  // Reads the whole body. More than `max_bytes` is kBodyTooLarge.
  std::string read_whole_body(size_t max_bytes = kMaxJsonBytes);
  JsonFields read_fields(size_t max_bytes = kMaxJsonBytes);
  [[nodiscard]] bool body_is_over() const { return reader_.body_is_over(); }

  void add_header(std::string name, std::string value) {
    headers_.emplace_back(std::move(name), std::move(value));
  }
  void reply(int status) { reply_text(status, "", ""); }
  void reply(int status, const Json& json);
  void reply_text(int status, std::string_view type, std::string_view text);
  // Discards the rest of the request's body, if it is small, so that the connection can serve another
  // request.
  void skip_body();
  // These three send a reply in pieces, without buffering. `first` goes in the same packet as the head.
  void begin_reply(int status, std::optional<uint64_t> length, std::string_view first = {});
  void write(std::string_view bytes);
  void end_reply();
  // Sends a 101. Returns what the client has already sent in the new protocol.
  std::string switch_protocols();

  // The reply's status, which is 0 until a reply has begun.
  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] bool reply_is_whole() const { return whole_; }
  [[nodiscard]] bool allows_another() const { return whole_ && keep_alive_ && body_is_over(); }
  [[nodiscard]] Stream& stream() const { return stream_; }
  [[nodiscard]] Milliseconds stall_timeout() const { return stall_timeout_; }

  // Details of the request for the server's log. They must hold no secrets.
  struct Notes {
    std::string route = "unknown";
    std::string subject;  // the ID of what the request is about
    std::string error;
  } notes;

 private:
  std::string frame(std::string_view bytes);

  Stream& stream_;
  MessageReader& reader_;
  const Head head_;
  const Milliseconds stall_timeout_;
  bool awaits_invitation_;
  bool keep_alive_;
  Headers headers_;
  int status_ = 0;
  bool bodiless_ = false;
  bool chunked_ = false;
  std::optional<uint64_t> bytes_left_;
  bool whole_ = false;
};

}  // namespace aenv::http
