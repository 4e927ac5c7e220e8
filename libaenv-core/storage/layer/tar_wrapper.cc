#include "storage/layer/tar_wrapper.h"

#include "base/error.h"
#include "base/text.h"

// This does not use libarchive, because we need random access to the payload, and readers expect the payload
// to start at a fixed offset.
namespace aenv::layer {
namespace {

struct Field {
  size_t at;
  size_t size;
};
constexpr Field kName{0, 100};
constexpr Field kMode{100, 8};
constexpr Field kUid{108, 8};
constexpr Field kGid{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kType{156, 1};
constexpr Field kTarMagic{257, 8};
constexpr std::string_view kUstar{
    "ustar\0"
    "00",
    8};
constexpr uint64_t kMaxOctalSize = 8 * kGiB - 1;

std::string_view text_of(ByteView block, Field field) { return as_text(block.subspan(field.at, field.size)); }

std::optional<uint64_t> number_of(ByteView block, Field field) {
  return parse_unsigned(trim(split(text_of(block, field), '\0').front()), 8);
}

uint64_t tar_checksum_of(ByteView block) {
  uint64_t sum = 0;
  for (size_t i = 0; i < kTarBlockBytes; ++i) {
    sum += i >= kChecksum.at && i < kChecksum.at + kChecksum.size ? ' ' : std::to_integer<uint64_t>(block[i]);
  }
  return sum;
}

bool is_header(ByteView block) {
  return block.size() >= kTarBlockBytes && text_of(block, kTarMagic).starts_with("ustar") &&
         number_of(block, kChecksum) == tar_checksum_of(block);
}

// Each record is "LENGTH KEY=VALUE\n", where the length counts all of it.
std::optional<uint64_t> pax_size(std::string_view records) {
  constexpr std::string_view kKey = " size=";
  for (;;) {
    const size_t space = records.find(' ');
    const auto length = parse_unsigned(records.substr(0, space));
    if (!length || *length <= space || *length > records.size()) return std::nullopt;
    const std::string_view record = records.substr(space, *length - space);
    if (record.starts_with(kKey)) return parse_unsigned(trim(record.substr(kKey.size())));
    records.remove_prefix(*length);
  }
}

void put(MutableBytes block, Field field, std::string_view text) {
  std::memcpy(&block[field.at], text.data(), text.size());
}

void put_number(MutableBytes block, Field field, uint64_t number) {
  put(block, field, fmt::format("{:0{}o}", number, field.size - 1));
}

void put_header(MutableBytes block, std::string_view name, std::string_view type, uint64_t size_bytes) {
  put(block, kName, name);
  put_number(block, kMode, 0644);
  for (const Field field : {kUid, kGid, kTime}) put_number(block, field, 0);
  put_number(block, kSize, size_bytes);
  put(block, kType, type);
  put(block, kTarMagic, kUstar);
  put_number(block, kChecksum, tar_checksum_of(block));
}

}  // namespace

std::optional<ByteRange> find_tar_payload(const ByteSource& blob, ByteView start) {
  if (!is_header(start)) return std::nullopt;
  uint64_t offset = kTarBlockBytes;
  std::optional<uint64_t> size = number_of(start, kSize);
  if (text_of(start, kType) == "x") {
    offset = sizeof(TarPrefix);
    if (start.size() < offset || !is_header(start.subspan(2 * kTarBlockBytes))) {
      fail_damaged(blob, "its tar wrapper has no file header after the pax header");
    }
    size = pax_size(as_text(start.subspan(kTarBlockBytes, kTarBlockBytes)));
    if (!size) size = number_of(start.subspan(2 * kTarBlockBytes), kSize);
  }
  if (!size) fail_damaged(blob, "its tar wrapper gives no size");
  if (*size > blob.size_bytes() - offset) {
    fail_damaged(blob, "is cut short: its tar wrapper promises {} bytes, and has {}", *size,
                 blob.size_bytes() - offset);
  }
  return ByteRange{offset, *size};
}

TarPrefix encode_tar_prefix(uint64_t payload_bytes) {
  const std::string rest = fmt::format(" size={}\n", payload_bytes);
  const std::string record = fmt::format("{}{}", rest.size() + (rest.size() < 9 ? 1 : 2), rest);
  TarPrefix prefix{};
  put_header(prefix, "overlaybd.pax", "x", record.size());
  put(prefix, {kTarBlockBytes, kTarBlockBytes}, record);
  put_header(MutableBytes(prefix).subspan(2 * kTarBlockBytes), "overlaybd.commit", "0",
             payload_bytes <= kMaxOctalSize ? payload_bytes : 0);
  return prefix;
}

uint64_t tar_suffix_bytes(uint64_t payload_bytes) {
  return round_up(payload_bytes, kTarBlockBytes) - payload_bytes + 2 * kTarBlockBytes;
}

}  // namespace aenv::layer
