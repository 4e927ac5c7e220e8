#include "http/message.h"

#include <strings.h>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "http/status.h"

namespace aenv::http {

namespace beast = boost::beast::http;
using ParseError = boost::beast::error_code;

// Beast's parser for either kind of message, with what it has found.
class MessageReader::Parser {
 public:
  virtual ~Parser() = default;
  // Parses the next part of the message, and returns how many bytes it consumed.
  virtual size_t feed(std::string_view bytes, ParseError& error) = 0;
  virtual void end_input(ParseError& error) = 0;
  [[nodiscard]] virtual bool finished() const = 0;

  Head head;
  bool has_head = false;
  bool is_chunked = false;
  std::string_view piece;
};

namespace {

// A connection that never sees a large message keeps the small buffer.
constexpr size_t kFirstBufferBytes = 4 * kKiB;
constexpr size_t kMaxBufferBytes = 64 * kKiB;

template <bool IsRequest>
class BeastParser final : public MessageReader::Parser, private beast::basic_parser<IsRequest> {
  using Text = boost::beast::string_view;

 public:
  explicit BeastParser(bool bodiless) {
    this->header_limit(MessageReader::kMaxHeadBytes);
    this->body_limit(UINT64_MAX);
    this->skip(bodiless);
  }

  size_t feed(std::string_view bytes, ParseError& error) override {
    return this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
  }
  void end_input(ParseError& error) override {
    if (!this->got_some()) {
      error = beast::error::partial_message;
    } else {
      this->put_eof(error);
    }
  }
  [[nodiscard]] bool finished() const override { return this->is_done(); }

 private:
  void on_request_impl(beast::verb, Text method, Text target, int version, ParseError&) override {
    head = {.method = std::string(method), .target = std::string(target), .is_http_1_0 = version < 11};
  }
  void on_response_impl(int status, Text, int, ParseError&) override { head.status = status; }
  void on_field_impl(beast::field, Text name, Text value, ParseError&) override {
    if (!has_head) head.headers.emplace_back(std::string(name), std::string(value));
  }
  void on_header_impl(ParseError&) override {
    has_head = true;
    is_chunked = this->chunked();
    if (const auto length = this->content_length()) head.content_length = *length;
    head.keep_alive = this->keep_alive();
    head.upgrade = this->upgrade();
  }
  size_t on_body_impl(Text body, ParseError&) override {
    piece = {body.data(), body.size()};
    return body.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text body, ParseError& error) override {
    return on_body_impl(body, error);
  }
  void on_body_init_impl(const boost::optional<uint64_t>&, ParseError&) override {}
  void on_chunk_header_impl(uint64_t, Text, ParseError&) override {}
  void on_finish_impl(ParseError&) override {}
};

}  // namespace

bool same_name(std::string_view first, std::string_view second) {
  return first.size() == second.size() && ::strncasecmp(first.data(), second.data(), first.size()) == 0;
}

std::optional<std::string> find_header(const Headers& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (same_name(key, name)) return value;
  }
  return std::nullopt;
}

MessageReader::MessageReader(Stream& stream, Kind kind)
    : stream_(stream), kind_(kind), buffer_(kFirstBufferBytes) {}

MessageReader::~MessageReader() = default;

bool MessageReader::fill(Deadline deadline) {
  if (end_ == buffer_.size()) buffer_.resize(kMaxBufferBytes);
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  if (end_ == buffer_.size())
    fail(kind_ == Kind::kRequests ? ErrorCode::kUsage : ErrorCode::kUpstreamFailed,
         "a chunk's header has no end");
  const size_t count = stream_.read(std::span(buffer_).subspan(end_), deadline);
  end_ += count;
  return count > 0;
}

void MessageReader::advance(Deadline deadline) {
  ParseError error = beast::error::need_more;
  if (begin_ < end_) {
    error = {};
    begin_ += parser_->feed({buffer_.data() + begin_, end_ - begin_}, error);
  }
  if (error == beast::error::need_more) {
    if (!parser_->piece.empty() || fill(deadline)) return;
    error = {};
    parser_->end_input(error);
    if (error && kind_ == Kind::kRequests) fail_client_gone();
  }
  if (!error) return;
  if (kind_ == Kind::kResponses)
    fail(ErrorCode::kUpstreamFailed, "{} gave no whole HTTP response: {}", stream_.peer(), error.message());
  if (error == beast::error::header_limit)
    fail(ErrorCode::kHeadersTooLarge, "the headers are over {} KiB", kMaxHeadBytes / kKiB);
  fail(ErrorCode::kUsage, "the request is not HTTP/1.1: {}", error.message());
}

bool MessageReader::await_message(Deadline deadline) { return begin_ < end_ || fill(deadline); }

Head MessageReader::read_head(Deadline deadline, bool bodiless) {
  if (kind_ == Kind::kRequests) {
    parser_ = std::make_unique<BeastParser<true>>(bodiless);
  } else {
    parser_ = std::make_unique<BeastParser<false>>(bodiless);
  }
  while (!parser_->has_head) advance(deadline);
  // Refuse a body whose end two parties could see in different places, which would allow request smuggling.
  if (find_header(parser_->head.headers, "Transfer-Encoding") &&
      (!parser_->is_chunked || parser_->head.content_length))
    fail(kind_ == Kind::kRequests ? ErrorCode::kUsage : ErrorCode::kUpstreamFailed,
         "Transfer-Encoding must be chunked, with no Content-Length");
  return std::move(parser_->head);
}

std::string_view MessageReader::read_body(Deadline deadline) {
  while (parser_->piece.empty() && !parser_->finished()) advance(deadline);
  return std::exchange(parser_->piece, {});
}

bool MessageReader::body_is_over() const { return parser_ && parser_->finished(); }

bool MessageReader::has_input() const { return begin_ < end_ && !parser_->is_chunked; }

std::string MessageReader::take_surplus() {
  const size_t begin = std::exchange(begin_, end_);
  return {buffer_.data() + begin, end_ - begin};
}

std::string format_head(std::string_view first_line, const Headers& headers) {
  std::string text = std::string(first_line) + "\r\n";
  for (auto [name, value] : headers) {
    std::replace_if(
        value.begin(), value.end(), [](char byte) { return byte == '\r' || byte == '\n' || byte == 0; }, ' ');
    text.append(name).append(": ").append(value).append("\r\n");
  }
  return text + "\r\n";
}

std::string status_line(int status) {
  const auto reason = beast::obsolete_reason(beast::int_to_status(static_cast<unsigned>(status)));
  return fmt::format("HTTP/1.1 {} {}", status, std::string(reason));
}

std::string format_chunk(std::string_view bytes) {
  return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
}

}  // namespace aenv::http
