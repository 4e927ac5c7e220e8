#include "server/envd/rpc.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"

namespace aenv::server {
namespace {

constexpr size_t kFrameHeaderBytes = 5;
constexpr char kEndOfStream = 2;
constexpr std::string_view kUnaryType = "application/json";
constexpr std::string_view kStreamType = "application/connect+json";

struct Code {
  const char* name;
  int status;
};

Code code_for(int status) {
  switch (status) {
    case 400:
    case 413:  // not resource_exhausted, which the SDKs take for a rate limit
      return {"invalid_argument", 400};
    case 401:
      return {"unauthenticated", 401};
    case 403:
      return {"permission_denied", 403};
    case 404:
      return {"not_found", 404};
    case 409:
      return {"already_exists", 409};
    case 429:
      return {"resource_exhausted", 429};
    case 502:
      return {"unavailable", 502};
    case 408:
    case 504:
      return {"deadline_exceeded", 504};
    default:
      return {"internal", 500};
  }
}

}  // namespace

std::optional<std::string> RpcFrames::next() {
  if (bytes_.size() < kFrameHeaderBytes) return std::nullopt;
  if (bytes_[0] != 0) fail(ErrorCode::kUsage, "a frame of the request is compressed, or has unknown flags");
  const size_t size = load_be<uint32_t>(as_bytes(bytes_).data() + 1);
  if (size > kMaxMessageBytes)
    fail(ErrorCode::kBodyTooLarge, "a message of the request is over {} MiB", kMaxMessageBytes / kMiB);
  if (bytes_.size() < kFrameHeaderBytes + size) return std::nullopt;
  std::string message = bytes_.substr(kFrameHeaderBytes, size);
  bytes_.erase(0, kFrameHeaderBytes + size);
  return message;
}

void Rpc::read_headers() {
  const auto number = [&](std::string_view name) {
    const auto value = parse_unsigned(exchange_.header(name).value_or("0"));
    if (!value) fail(ErrorCode::kUsage, "{} must be a whole number", name);
    // The protocol allows ten digits. The cap keeps a deadline that is computed from the value from
    // overflowing.
    return static_cast<int64_t>(std::min<uint64_t>(*value, 4'000'000'000));
  };
  if (const int64_t timeout_ms = number("Connect-Timeout-Ms"))
    deadline_ = Deadline::after(timeout_.emplace(timeout_ms));
  if (const int64_t seconds = number("Keepalive-Ping-Interval"))
    keepalive_interval_ = std::chrono::seconds(seconds);
  if (exchange_.header("Content-Encoding").value_or("identity") != "identity")
    fail(ErrorCode::kUsage, "requests cannot be compressed");
}

void Rpc::serve(const std::function<void()>& method) {
  const std::string_view type = streams_ ? kStreamType : kUnaryType;
  if (exchange_.media_type() != type) fail(ErrorCode::kWrongMediaType, "this method takes {}", type);
  try {
    read_headers();
    method();
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    if (error.code() == ErrorCode::kClientGone) throw;
    return report(error.code() == ErrorCode::kNotHere ? error.with_code(ErrorCode::kUpstreamFailed) : error);
  }
  if (!streams_) return;
  send_frame(kEndOfStream, Json::object());
  exchange_.end_reply();
}

void Rpc::report(const Error& error) {
  const Code code = code_for(http::status_of(error));
  const Json body{{"code", code.name}, {"message", error.what()}};
  exchange_.notes.error = code.name;
  if (!streams_) return exchange_.reply(code.status, body);
  if (exchange_.status() == 0) exchange_.skip_body();
  send_frame(kEndOfStream, {{"error", body}});
  exchange_.end_reply();
}

JsonFields Rpc::request() {
  if (!streams_) return exchange_.read_fields(RpcFrames::kMaxMessageBytes);
  const Deadline deadline = Deadline::after(exchange_.stall_timeout());
  auto fields = next_request(deadline);
  if (!fields || next_request(deadline)) fail(ErrorCode::kUsage, "the request must be one message");
  return std::move(*fields);
}

std::optional<JsonFields> Rpc::next_request(Deadline deadline) {
  for (;;) {
    if (const auto message = frames_.next()) return JsonFields::parse(*message);
    const std::string_view piece = exchange_.read_body(deadline);
    if (piece.empty()) break;
    frames_.add(piece);
  }
  if (frames_.within_message()) fail(ErrorCode::kUsage, "the request ends within a frame");
  return std::nullopt;
}

void Rpc::send(const Json& message) { streams_ ? send_frame(0, message) : exchange_.reply(200, message); }

void Rpc::send_frame(char flags, const Json& message) {
  std::string frame = std::string(kFrameHeaderBytes, flags) + dump_json(message);
  store_be(as_mutable_bytes(frame).data() + 1, static_cast<uint32_t>(frame.size() - kFrameHeaderBytes));
  if (exchange_.status() != 0) return exchange_.write(frame);
  exchange_.add_header("Content-Type", std::string(kStreamType));
  exchange_.begin_reply(200, std::nullopt, frame);
}

std::string Rpc::user() const {
  constexpr std::string_view kScheme = "Basic ";
  const std::string value = exchange_.header("Authorization").value_or("");
  if (!http::same_name(value.substr(0, kScheme.size()), kScheme)) return {};
  const auto pair = from_base64(std::string_view(value).substr(kScheme.size()));
  if (!pair) fail(ErrorCode::kUnauthorized, "the user in Authorization is not base64");
  return pair->substr(0, pair->rfind(':'));
}

}  // namespace aenv::server
