#include "server/envd/bodies.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "http/message.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxPartHeaderBytes = 16 * kKiB;
constexpr size_t kMaxBoundaryBytes = 200;

class Inflater {
 public:
  explicit Inflater(Body compressed) : compressed_(std::move(compressed)) {
    constexpr int kGzipOnly = 16;
    if (::inflateInit2(&state_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { ::inflateEnd(&state_); }

  std::string_view read() {
    for (;;) {
      // If the last call filled the output buffer, zlib may hold more output, so no new input is read yet.
      if (state_.avail_in == 0 && (whole_ || !was_full_)) {
        const std::string_view piece = compressed_();
        if (piece.empty() && whole_) return {};
        if (piece.empty()) fail(ErrorCode::kUsage, "the gzip data are cut short");
        state_.next_in = reinterpret_cast<const Bytef*>(piece.data());
        state_.avail_in = static_cast<uInt>(piece.size());
      }
      if (whole_) ::inflateReset(&state_);  // another gzip member follows
      state_.next_out = reinterpret_cast<Bytef*>(output_.data());
      state_.avail_out = static_cast<uInt>(output_.size());
      const int result = ::inflate(&state_, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        fail(ErrorCode::kUsage, "the body is not gzip: {}", state_.msg != nullptr ? state_.msg : "no reason");
      whole_ = result == Z_STREAM_END;
      was_full_ = state_.avail_out == 0;
      if (state_.avail_out < output_.size()) return {output_.data(), output_.size() - state_.avail_out};
    }
  }

 private:
  Body compressed_;
  z_stream state_{};
  bool whole_ = false;
  bool was_full_ = false;
  std::array<char, 64 * kKiB> output_{};
};

// Browsers and the SDKs escape just these three in a file's name, and leave "%" itself alone.
std::string unescape_file_name(std::string name) {
  for (const auto& [escape, byte] : {std::pair{"%22", "\""}, {"%0D", "\r"}, {"%0A", "\n"}}) {
    for (size_t at = 0; (at = name.find(escape, at)) != std::string::npos;) name.replace(at, 3, byte);
  }
  if (name.find('\0') != std::string::npos)
    fail(ErrorCode::kUsage, "a file's name must be free of NUL characters");
  return name;
}

}  // namespace

Body gunzip(Body compressed) {
  return [inflater = std::make_shared<Inflater>(std::move(compressed))] { return inflater->read(); };
}

std::optional<std::string> header_parameter(std::string_view header, std::string_view name) {
  for (size_t at = header.find(';'); at < header.size(); at = header.find(';', at)) {
    const size_t equals = header.find_first_of("=;", at + 1);
    const std::string_view key = trim(header.substr(at + 1, equals - at - 1));
    at = equals;
    if (equals == std::string_view::npos || header[equals] == ';') continue;
    std::string value;
    if (header.substr(++at).starts_with('"')) {
      for (++at; at < header.size() && header[at] != '"'; ++at) {
        // Some clients escape a backslash or a quote with a backslash. Others send a backslash unescaped, so
        // any other backslash is kept.
        const std::string_view rest = header.substr(at);
        if (rest.starts_with("\\\\") || (rest.starts_with("\\\"") && rest.size() > 2)) ++at;
        value += header[at];
      }
    } else {
      value = trim(header.substr(at, header.find(';', at) - at));
    }
    if (http::same_name(key, name)) return value;
  }
  return std::nullopt;
}

Multipart::Multipart(Body body, std::string_view boundary)
    : body_(std::move(body)), delimiter_("\r\n--" + std::string(boundary)) {
  if (boundary.empty() || boundary.size() > kMaxBoundaryBytes)
    fail(ErrorCode::kUsage, "the form has no usable boundary");
}

void Multipart::fill() {
  buffer_.erase(0, std::exchange(taken_, 0));
  const std::string_view piece = body_();
  if (piece.empty()) fail(ErrorCode::kUsage, "the form ends before its last boundary");
  buffer_ += piece;
}

std::string_view Multipart::read() {
  for (;; fill()) {
    const std::string_view rest = std::string_view(buffer_).substr(taken_);
    const auto* found =
        static_cast<const char*>(::memmem(rest.data(), rest.size(), delimiter_.data(), delimiter_.size()));
    // Hold back the last bytes, since they may be the start of a delimiter.
    const size_t count = found != nullptr ? static_cast<size_t>(found - rest.data())
                                          : rest.size() - std::min(rest.size(), delimiter_.size());
    taken_ += count;
    if (count > 0 || found != nullptr) return rest.substr(0, count);
  }
}

std::optional<Multipart::Part> Multipart::next_part() {
  while (!read().empty()) {
  }
  for (;; fill()) {
    const std::string_view rest = std::string_view(buffer_).substr(taken_ + delimiter_.size());
    if (rest.starts_with("--")) return std::nullopt;
    const size_t end = rest.find("\r\n\r\n");
    if (std::min(end, rest.size()) > kMaxPartHeaderBytes)
      fail(ErrorCode::kUsage, "a part's headers are too long");
    if (end == std::string_view::npos) continue;
    Part part;
    for (const std::string_view line : split(rest.substr(0, end), '\n')) {
      if (!http::same_name(line.substr(0, line.find(':')), "Content-Disposition")) continue;
      part = {header_parameter(trim(line), "name").value_or(""),
              unescape_file_name(header_parameter(trim(line), "filename").value_or(""))};
    }
    taken_ += delimiter_.size() + end + 4;
    return part;
  }
}

}  // namespace aenv::server
