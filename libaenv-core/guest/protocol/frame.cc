#include "guest/protocol/frame.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include "base/error.h"

namespace aenv::agent {
namespace {

constexpr size_t kFrameHeaderBytes = 12;  // payload length, type, channel
constexpr size_t kFieldHeaderBytes = 8;   // tag, length

template <typename T>
void append_number(std::string& bytes, T value) {
  std::array<std::byte, sizeof(T)> encoded{};
  store_le(encoded.data(), value);
  bytes += as_text(encoded);
}

uint32_t word_at(std::string_view bytes, size_t index) {
  return load_le<uint32_t>(as_bytes(bytes).data() + 4 * index);
}

// Erases the first `count` bytes of a buffer, but only once they are half of it, so that little is moved. A
// large buffer's memory is freed when it empties.
void discard_front(std::string& bytes, size_t& count) {
  if (count < bytes.size() / 2) return;
  bytes.erase(0, std::exchange(count, 0));
  if (bytes.empty() && bytes.capacity() > kWindowBytes) bytes.shrink_to_fit();
}

}  // namespace

void FrameWriter::add(const Frame& frame) {
  if (frame.payload.size() > kMaxPayloadBytes) {
    fail(ErrorCode::kUsage, "the command and its environment take more than {} bytes", kMaxPayloadBytes);
  }
  append_number(bytes_, static_cast<uint32_t>(frame.payload.size()));
  append_number(bytes_, static_cast<uint32_t>(frame.type));
  append_number(bytes_, frame.channel);
  bytes_ += frame.payload;
}

void FrameWriter::add_all(FrameWriter& other) {
  bytes_.append(other.bytes_, other.written_);
  other = {};
}

bool FrameWriter::write_to(int fd) {
  while (pending_bytes() > 0) {
    const ssize_t count = ::write(fd, bytes_.data() + written_, pending_bytes());
    if (count < 0 && errno != EAGAIN && errno != EINTR) return false;
    if (count <= 0) break;
    written_ += static_cast<size_t>(count);
  }
  discard_front(bytes_, written_);
  return true;
}

void wipe(std::string& text) { ::explicit_bzero(text.data(), text.size()); }

bool FrameReader::read_from(int fd) {
  discard_front(bytes_, taken_);
  std::array<char, kMaxDataBytes> buffer;
  const ssize_t count = ::read(fd, buffer.data(), buffer.size());
  if (count > 0) bytes_.append(buffer.data(), static_cast<size_t>(count));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

void FrameReader::wipe_taken() {
  ::explicit_bzero(bytes_.data(), taken_);
  // The last read passed through the stack, in a buffer at about this depth.
  std::array<char, 2 * kMaxDataBytes> stack;
  ::explicit_bzero(stack.data(), stack.size());
}

Fields::~Fields() {
  for (auto& field : fields_) wipe(field.second);
}

std::optional<Frame> FrameReader::next() {
  const std::string_view rest = std::string_view(bytes_).substr(taken_);
  if (rest.size() < kFrameHeaderBytes) return std::nullopt;
  const size_t length = word_at(rest, 0);
  if (length > kMaxPayloadBytes)
    fail(ErrorCode::kDamaged, "the agent's link carried a frame of {} bytes", length);
  if (rest.size() < kFrameHeaderBytes + length) return std::nullopt;
  taken_ += kFrameHeaderBytes + length;
  return Frame{static_cast<FrameType>(word_at(rest, 1)), word_at(rest, 2),
               rest.substr(kFrameHeaderBytes, length)};
}

Fields Fields::decode(std::string_view payload) {
  Fields fields;
  while (!payload.empty()) {
    if (payload.size() < kFieldHeaderBytes || word_at(payload, 1) > payload.size() - kFieldHeaderBytes) {
      fail(ErrorCode::kDamaged, "the agent's link carried a malformed message");
    }
    const size_t length = word_at(payload, 1);
    fields.add(word_at(payload, 0), payload.substr(kFieldHeaderBytes, length));
    payload.remove_prefix(kFieldHeaderBytes + length);
  }
  return fields;
}

std::string Fields::encode() const {
  std::string payload;
  for (const auto& [tag, value] : fields_) {
    append_number(payload, tag);
    append_number(payload, static_cast<uint32_t>(value.size()));
    payload += value;
  }
  return payload;
}

Fields& Fields::add(uint32_t tag, std::string_view text) {
  fields_.emplace_back(tag, text);
  return *this;
}

Fields& Fields::add(uint32_t tag, uint64_t number) {
  append_number(fields_.emplace_back(tag, std::string()).second, number);
  return *this;
}

Fields& Fields::add(uint32_t tag, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) add(tag, text);
  return *this;
}

std::string Fields::text(uint32_t tag) const {
  for (const auto& field : fields_) {
    if (field.first == tag) return field.second;
  }
  return {};
}

uint64_t Fields::number(uint32_t tag) const {
  const std::string value = text(tag);
  return value.size() == sizeof(uint64_t) ? load_le<uint64_t>(as_bytes(value).data()) : 0;
}

std::vector<std::string> Fields::texts(uint32_t tag) const {
  std::vector<std::string> values;
  for (const auto& field : fields_) {
    if (field.first == tag) values.push_back(field.second);
  }
  return values;
}

}  // namespace aenv::agent
