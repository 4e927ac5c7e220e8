#include "storage/layer/zfile.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "storage/layer/crc32c.h"

namespace aenv::layer {
namespace {

constexpr uint32_t kMinBlockBytes = 512;
constexpr uint32_t kMaxBlockBytes = 64 * kKiB;
constexpr uint64_t kBytesPerRead = kMiB;

bool decode_zstd(ByteView compressed, MutableBytes block) {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                &ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  return ZSTD_decompressDCtx(context.get(), block.data(), block.size(), compressed.data(),
                             compressed.size()) == block.size();
}

bool decode_lz4(ByteView compressed, MutableBytes block) {
  const auto size = static_cast<int>(block.size());
  return LZ4_decompress_safe(as_text(compressed).data(), reinterpret_cast<char*>(block.data()),
                             static_cast<int>(compressed.size()), size) == size;
}

}  // namespace

ZFileSource::ZFileSource(std::shared_ptr<const ByteSource> stored) : stored_(std::move(stored)) {
  if (stored_->size_bytes() < 2 * ZFileHeader::kBytes) fail_damaged(*this, "the ZFile is cut short");
  ZFileHeader::Block block;
  stored_->read(0, block);
  header_ = ZFileHeader::decode(block);
  if (!ZFileHeader::has_magic(block) || !header_.has(ZFileHeader::kIsHeader))
    fail_damaged(*this, "not a ZFile");
  if (!ZFileHeader::checksum_matches(block)) fail_damaged(*this, "its ZFile header fails its checksum");
  if (!header_.has(ZFileHeader::kIsComplete)) header_ = read_trailer();
  check_geometry();
  read_table();
}

ZFileHeader ZFileSource::read_trailer() const {
  ZFileHeader::Block block;
  stored_->read(stored_->size_bytes() - block.size(), block);
  const ZFileHeader trailer = ZFileHeader::decode(block);
  if (!ZFileHeader::has_magic(block) || trailer.has(ZFileHeader::kIsHeader) ||
      !trailer.has(ZFileHeader::kIsData | ZFileHeader::kIsSealed)) {
    fail_damaged(*this, "has no ZFile trailer: it is cut short or was never finished");
  }
  if (!ZFileHeader::checksum_matches(block)) fail_damaged(*this, "its ZFile trailer fails its checksum");
  return trailer;
}

void ZFileSource::check_trailer() const {
  const ZFileHeader trailer = read_trailer();
  if (trailer.table_offset_bytes != header_.table_offset_bytes ||
      trailer.block_count != header_.block_count ||
      trailer.original_size_bytes != header_.original_size_bytes) {
    fail_damaged(*this, "its ZFile header and trailer disagree");
  }
}

void ZFileSource::check_geometry() const {
  if (header_.compression != Compression::kLz4 && header_.compression != Compression::kZstd) {
    fail_damaged(*this, "its compression method {} is neither LZ4 nor zstd",
                 static_cast<int>(header_.compression));
  }
  if (header_.uses_dictionary)
    fail_damaged(*this, "it is compressed with a dictionary, which is not supported");
  const uint32_t block_bytes = header_.block_bytes;
  if (!std::has_single_bit(block_bytes) || block_bytes < kMinBlockBytes || block_bytes > kMaxBlockBytes) {
    fail_damaged(*this, "its block size of {} is not a power of two from {} to {}", block_bytes,
                 kMinBlockBytes, kMaxBlockBytes);
  }
  if (header_.block_count != size_bytes() / block_bytes + (size_bytes() % block_bytes != 0 ? 1 : 0)) {
    fail_damaged(*this, "its {} blocks of {} bytes cannot hold {} bytes", header_.block_count, block_bytes,
                 size_bytes());
  }
  const uint64_t table_at = header_.table_offset_bytes;
  if (table_at > stored_->size_bytes() ||
      header_.block_count > (stored_->size_bytes() - table_at) / sizeof(uint32_t)) {
    fail_damaged(*this, "the ZFile is cut short: its table of blocks lies past its end");
  }
}

// The table is read in parts, so that a false block count in the header cannot cause a huge allocation.
void ZFileSource::read_table() {
  const uint32_t shortest = header_.block_crcs ? kZFileCrcBytes + 1 : 1;
  const uint32_t longest = 2 * header_.block_bytes;
  const uint64_t table_bytes = header_.block_count * sizeof(uint32_t);
  block_starts_.reserve(std::min(header_.block_count, kMiB) + 1);
  block_starts_.push_back(ZFileHeader::kBytes + header_.dictionary_bytes);
  uint32_t crc = 0;
  std::vector<std::byte> part;
  for (uint64_t done = 0; done < table_bytes; done += part.size()) {
    part.resize(std::min(4 * kMiB, table_bytes - done));
    stored_->read(header_.table_offset_bytes + done, part);
    crc = raw_crc32c(crc, part);
    for (size_t at = 0; at < part.size(); at += sizeof(uint32_t)) {
      const auto length = load_le<uint32_t>(&part[at]);
      if (length < shortest || length > longest ||
          block_starts_.back() + length > header_.table_offset_bytes) {
        fail_damaged(*this, "its table of blocks gives block {} the impossible length {}",
                     block_starts_.size() - 1, length);
      }
      block_starts_.push_back(block_starts_.back() + length);
    }
  }
  if (header_.has(ZFileHeader::kHasChecksums) && crc != header_.table_crc) {
    fail_damaged(*this, "its table of blocks fails its checksum");
  }
}

ByteRange ZFileSource::stored_range(ByteRange range) const {
  if (range.length_bytes == 0 || range.offset_bytes >= size_bytes()) return {};
  const uint64_t last =
      range.offset_bytes + std::min(range.length_bytes, size_bytes() - range.offset_bytes) - 1;
  const uint64_t start = block_starts_[range.offset_bytes / header_.block_bytes];
  return {start, block_starts_[last / header_.block_bytes + 1] - start};
}

void ZFileSource::read(uint64_t offset_bytes, MutableBytes buffer) const {
  check_read(*this, offset_bytes, buffer.size());
  const uint64_t block_bytes = header_.block_bytes;
  std::vector<std::byte> stored;
  std::vector<std::byte> partly_wanted;
  while (!buffer.empty()) {
    const uint64_t end = offset_bytes + std::min(buffer.size(), kBytesPerRead - offset_bytes % block_bytes);
    const ByteRange range = stored_range({offset_bytes, end - offset_bytes});
    stored.resize(range.length_bytes);
    stored_->read(range.offset_bytes, stored);
    while (offset_bytes < end) {
      const uint64_t index = offset_bytes / block_bytes;
      const uint64_t length = std::min(block_bytes, size_bytes() - index * block_bytes);
      const uint64_t skipped = offset_bytes % block_bytes;
      const MutableBytes wanted = buffer.first(std::min(length - skipped, buffer.size()));
      const ByteView block = ByteView(stored).subspan(block_starts_[index] - range.offset_bytes,
                                                      block_starts_[index + 1] - block_starts_[index]);
      if (wanted.size() == length) {
        decode_block(index, block, wanted);
      } else {
        partly_wanted.resize(length);
        decode_block(index, block, partly_wanted);
        std::memcpy(wanted.data(), &partly_wanted[skipped], wanted.size());
      }
      offset_bytes += wanted.size();
      buffer = buffer.subspan(wanted.size());
    }
  }
}

void ZFileSource::decode_block(uint64_t index, ByteView stored, MutableBytes block) const {
  const ByteView compressed = stored.first(stored.size() - (header_.block_crcs ? kZFileCrcBytes : 0));
  if (header_.block_crcs && load_le<uint32_t>(&stored[compressed.size()]) != zfile_block_crc(compressed)) {
    fail_damaged(*this, "compressed block {} fails its checksum", index);
  }
  if (!(header_.compression == Compression::kZstd ? decode_zstd : decode_lz4)(compressed, block)) {
    fail_damaged(*this, "compressed block {} does not decode to {} bytes", index, block.size());
  }
}

}  // namespace aenv::layer
