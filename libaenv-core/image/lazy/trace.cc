#include "image/lazy/trace.h"

#include "base/error.h"
#include "storage/layer/crc32c.h"

namespace aenv::lazy {
namespace {

constexpr uint32_t kMagic = 0xC2EF1820;
// The header and each record have this size. The next two offsets are in the header, and the three after them
// in a record.
constexpr size_t kPartBytes = 24;
constexpr size_t kDataSizeAt = 8;
constexpr size_t kChecksumAt = 16;
constexpr size_t kLayerAt = 4;
constexpr size_t kCountAt = 8;
constexpr size_t kOffsetAt = 16;
constexpr std::byte kRead{'R'};
// The size of the buffer that containerd/overlaybd replays into.
constexpr uint64_t kMaxRecordBytes = kMiB;

}  // namespace

std::string encode_trace(const Trace& trace) {
  std::string text(kPartBytes, '\0');
  for (const TracedRead& read : trace) {
    for (uint64_t done = 0; done < read.range.length_bytes && text.size() + kPartBytes <= kMaxTraceBytes;
         done += kMaxRecordBytes) {
      text.append(kPartBytes, '\0');
      const MutableBytes record = as_mutable_bytes(text).last(kPartBytes);
      record[0] = kRead;
      store_le(&record[kLayerAt], read.layer);
      store_le(&record[kCountAt], std::min(kMaxRecordBytes, read.range.length_bytes - done));
      store_le(&record[kOffsetAt], read.range.offset_bytes + done);
    }
  }
  const MutableBytes bytes = as_mutable_bytes(text);
  store_le(bytes.data(), kMagic);
  store_le<uint64_t>(&bytes[kDataSizeAt], bytes.size() - kPartBytes);
  store_le(&bytes[kChecksumAt], layer::raw_crc32c(0, bytes.subspan(kPartBytes)));
  return text;
}

Trace decode_trace(std::string_view bytes) {
  const ByteView all = as_bytes(bytes);
  if (all.size() < kPartBytes || load_le<uint32_t>(all.data()) != kMagic) {
    fail(ErrorCode::kDamaged, "not a prefetch trace: it does not begin with the magic number");
  }
  if (all.size() > kMaxTraceBytes) {
    fail(ErrorCode::kDamaged, "the trace has {} bytes, and the limit is {}", all.size(), kMaxTraceBytes);
  }
  const ByteView records = all.subspan(kPartBytes);
  if (load_le<uint64_t>(&all[kDataSizeAt]) != records.size() || records.size() % kPartBytes != 0) {
    fail(ErrorCode::kDamaged, "the trace is not as long as its header says");
  }
  const auto checksum = load_le<uint32_t>(&all[kChecksumAt]);
  if (checksum != layer::raw_crc32c(0, records) && checksum != ~layer::raw_crc32c(~0U, records)) {
    fail(ErrorCode::kDamaged, "the trace fails its checksum");
  }
  Trace trace;
  for (size_t at = 0; at < records.size(); at += kPartBytes) {
    if (records[at] != kRead) continue;
    const layer::ByteRange range{load_le<uint64_t>(&records[at + kOffsetAt]),
                                 load_le<uint64_t>(&records[at + kCountAt])};
    if (range.offset_bytes > INT64_MAX || range.length_bytes > INT64_MAX) {
      fail(ErrorCode::kDamaged, "record {} of the trace has a negative offset or length", at / kPartBytes);
    }
    trace.push_back({load_le<uint32_t>(&records[at + kLayerAt]), range});
  }
  return trace;
}

}  // namespace aenv::lazy
