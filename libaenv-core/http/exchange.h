#pragma once

#include "http/fields.h"
#include "http/message.h"
#include "http/status.h"

namespace aenv::http {

// One request and its reply. One thread may read the body while another writes the reply.
class Exchange {
 public:
  static constexpr size_t kMaxJsonBytes = kMiB;

  // The client may stall for `patience` at a time.
  Exchange(Stream& stream, MessageReader& reader, Head head, Milliseconds patience);

  [[nodiscard]] const Head& head() const { return head_; }
  // As it was sent, without the query.
  [[nodiscard]] std::string_view path() const;
  [[nodiscard]] std::optional<std::string> header(std::string_view name) const {
    return find_header(head_.headers, name);
  }
  // As the client sees it, which a proxy before us may tell.
  [[nodiscard]] std::string scheme() const;
  // In lower case, without parameters.
  [[nodiscard]] std::string media_type() const;
  [[nodiscard]] std::optional<std::string> query(std::string_view name) const;
  // All its values, also where commas part them.
  [[nodiscard]] std::vector<std::string> query_list(std::string_view name) const;
  [[nodiscard]] std::optional<uint64_t> query_number(std::string_view name, uint64_t min, uint64_t max) const;

  // For a client that waits to be asked for the body. Reading does this too.
  void invite_body();
  // The next piece, valid until the next call. Empty at the end.
  std::string_view read_body() { return read_body(Deadline::after(patience_)); }
  std::string_view read_body(Deadline deadline);
  // All of it. A longer one is a 413.
  std::string read_whole_body(size_t max_bytes = kMaxJsonBytes);
  JsonFields read_fields(size_t max_bytes = kMaxJsonBytes);
  [[nodiscard]] bool body_is_over() const { return reader_.body_is_over(); }

  void add_header(std::string name, std::string value) {
    headers_.emplace_back(std::move(name), std::move(value));
  }
  void reply(int status) { reply_text(status, "", ""); }
  void reply(int status, const Json& json);
  void reply_text(int status, std::string_view type, std::string_view text);
  // Reads past a little of the request that is left, so that the connection can serve another.
  void skip_body();
  // Or in pieces, each sent at once. `first` saves a packet.
  void begin_reply(int status, std::optional<uint64_t> length, std::string_view first = {});
  void write(std::string_view bytes);
  void end_reply();
  // Sends a 101. Returns what the client has already sent in the new protocol.
  std::string switch_protocols();

  // 0 until a reply has begun.
  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] bool reply_is_whole() const { return whole_; }
  [[nodiscard]] bool allows_another() const { return whole_ && keep_alive_ && body_is_over(); }
  [[nodiscard]] Stream& stream() const { return stream_; }
  [[nodiscard]] Milliseconds patience() const { return patience_; }

  // For the log. None of it may be a secret.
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
  const Milliseconds patience_;
  bool awaits_invitation_;
  bool keep_alive_;
  Headers headers_;
  int status_ = 0;
  bool bodiless_ = false;
  bool chunked_ = false;
  std::optional<uint64_t> bytes_owed_;
  bool whole_ = false;
};

// A gateway asks with this for [KEY, ITEM] in place of each item, to merge the pages of its nodes.
constexpr const char* kPageKeysHeader = "Aenv-Page-Keys";

// Replies with one page of a listing, by the query's `limit` and `nextToken`. Keys are unique and give the
// order, so no item is repeated or missed when others come and go between pages.
void reply_with_page(Exchange& exchange, std::vector<std::pair<std::string, Json>> items, bool descending,
                     bool more_follow = false);

}  // namespace aenv::http
