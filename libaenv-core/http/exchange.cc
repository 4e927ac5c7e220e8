#include "http/exchange.h"

#include "base/json.h"
#include "base/text.h"
#include "http/query.h"

namespace aenv::http {
namespace {

constexpr size_t kMaxSkippedBytes = 256 * kKiB;
constexpr Milliseconds kSkipTimeout{1000};

std::string_view query_of(std::string_view target) {
  const size_t mark = target.find('?');
  return mark == std::string_view::npos ? "" : target.substr(mark + 1);
}

}  // namespace

Exchange::Exchange(Stream& stream, MessageReader& reader, Head head, Milliseconds stall_timeout)
    : stream_(stream),
      reader_(reader),
      head_(std::move(head)),
      stall_timeout_(stall_timeout),
      awaits_invitation_(same_name(header("Expect").value_or(""), "100-continue")),
      keep_alive_(head_.keep_alive && !head_.is_http_1_0) {}

std::string_view Exchange::path() const {
  return std::string_view(head_.target).substr(0, head_.target.find('?'));
}

std::string Exchange::scheme() const {
  return (stream_.is_encrypted() && !stream_.is_mutual()) || header("X-Forwarded-Proto") == "https" ? "https"
                                                                                                    : "http";
}

std::string Exchange::media_type() const {
  return to_lower(trim(split(header("Content-Type").value_or(""), ';').front()));
}

std::optional<std::string> Exchange::query(std::string_view name) const {
  for (auto& [key, value] : parse_query(query_of(head_.target))) {
    if (key != name) continue;
    if (value.find('\0') != std::string::npos)
      fail(ErrorCode::kUsage, "{} must be free of NUL characters", name);
    return std::move(value);
  }
  return std::nullopt;
}

std::vector<std::string> Exchange::query_list(std::string_view name) const {
  std::vector<std::string> values;
  for (const auto& [key, value] : parse_query(query_of(head_.target))) {
    if (key != name || value.empty()) continue;
    for (const std::string_view item : split(value, ',')) values.emplace_back(item);
  }
  return values;
}

std::optional<uint64_t> Exchange::query_number(std::string_view name, uint64_t min, uint64_t max) const {
  const auto text = query(name);
  if (!text) return std::nullopt;
  const auto number = parse_unsigned(*text);
  if (!number || *number < min || *number > max)
    fail(ErrorCode::kUsage, "{} must be a whole number from {} to {}", name, min, max);
  return number;
}

void Exchange::invite_body() {
  if (!awaits_invitation_) return;
  awaits_invitation_ = false;
  stream_.write(format_head(status_line(100), {}), stall_timeout_);
}

std::string_view Exchange::read_body(Deadline deadline) {
  invite_body();
  return reader_.read_body(deadline);
}

JsonFields Exchange::read_fields(size_t max_bytes) { return JsonFields::parse(read_whole_body(max_bytes)); }

std::string Exchange::read_whole_body(size_t max_bytes) {
  const Deadline deadline = Deadline::after(stall_timeout_);
  std::string text;
  for (uint64_t size = head_.content_length.value_or(0); size <= max_bytes; size = text.size()) {
    const std::string_view piece = read_body(deadline);
    if (piece.empty()) return text;
    text += piece;
  }
  fail(ErrorCode::kBodyTooLarge, "the request is over {} MiB", max_bytes / kMiB);
}

void Exchange::reply(int status, const Json& json) {
  reply_text(status, "application/json", dump_json(json));
}

void Exchange::skip_body() {
  const Deadline deadline = Deadline::after(kSkipTimeout);
  try {
    for (size_t skipped = 0;
         keep_alive_ && !awaits_invitation_ && !body_is_over() && skipped < kMaxSkippedBytes;)
      skipped += reader_.read_body(deadline).size();
  } catch (const Error& error) {
    // After any error but kClientGone, the reply is still sent and the connection is then closed.
    if (error.code() == ErrorCode::kClientGone) throw;
  }
  keep_alive_ = keep_alive_ && body_is_over();
}

void Exchange::reply_text(int status, std::string_view type, std::string_view text) {
  skip_body();
  if (!type.empty()) add_header("Content-Type", std::string(type));
  begin_reply(status, text.size(), text);
  end_reply();
}

void Exchange::begin_reply(int status, std::optional<uint64_t> length, std::string_view first) {
  status_ = status;
  bodiless_ = head_.method == "HEAD" || status == 204 || status == 304;
  chunked_ = !length && !bodiless_ && !head_.is_http_1_0;
  if (!bodiless_) bytes_left_ = length;
  if (length && status != 204) add_header("Content-Length", std::to_string(*length));
  if (chunked_) add_header("Transfer-Encoding", "chunked");
  if (!keep_alive_) add_header("Connection", "close");
  stream_.write(format_head(status_line(status), headers_) + frame(first), stall_timeout_);
}

std::string Exchange::frame(std::string_view bytes) {
  if (bodiless_ || bytes.empty()) return {};
  if (bytes_left_) {
    if (bytes.size() > *bytes_left_)
      fail(ErrorCode::kUpstreamFailed, "the reply is longer than was announced");
    *bytes_left_ -= bytes.size();
  }
  return chunked_ ? format_chunk(bytes) : std::string(bytes);
}

void Exchange::write(std::string_view bytes) { stream_.write(frame(bytes), stall_timeout_); }

void Exchange::end_reply() {
  if (bytes_left_.value_or(0) > 0)
    fail(ErrorCode::kUpstreamFailed, "the reply is shorter than was announced");
  if (chunked_) stream_.write(format_chunk({}), stall_timeout_);
  whole_ = true;
}

std::string Exchange::switch_protocols() {
  status_ = 101;
  keep_alive_ = false;
  whole_ = true;
  stream_.write(format_head(status_line(status_), headers_), stall_timeout_);
  return reader_.take_surplus();
}

}  // namespace aenv::http
