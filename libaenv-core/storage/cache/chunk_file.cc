#include "storage/cache/chunk_file.h"

#include <isa-l/crc.h>
#include <sys/stat.h>

#include <array>

#include "base/error.h"

namespace aenv::cache {
namespace {

constexpr std::string_view kWhat = "the block cache";
constexpr uint64_t kWordBytes = sizeof(uint32_t);

// The checksum is never 0, because 0 marks an absent chunk. The chunk's number is the seed, so that one
// chunk's bytes cannot pass for another's.
uint32_t checksum(uint64_t chunk, ByteView data) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(data.data());
  return std::max(crc32_gzip_refl(static_cast<uint32_t>(chunk), bytes, data.size()), 1U);
}

// A chunk with Trust::kVouched has its checksum stored inverted.
uint32_t vouched(uint32_t checksum) { return std::max(~checksum, 1U); }

bool try_pread(int fd, MutableBytes buffer, uint64_t offset_bytes) {
  return ::pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset_bytes)) ==
         static_cast<ssize_t>(buffer.size());
}

}  // namespace

void copy_from_chunk(uint64_t chunk, ByteView data, uint64_t offset_bytes, MutableBytes buffer) {
  const uint64_t start = std::max(offset_bytes, chunk * kChunkBytes);
  const uint64_t end = std::min(offset_bytes + buffer.size(), chunk * kChunkBytes + data.size());
  if (start < end)
    std::memcpy(&buffer[start - offset_bytes], &data[start - chunk * kChunkBytes], end - start);
}

ChunkFile::ChunkFile(UniqueFd fd, uint64_t blob_size_bytes)
    : fd_(std::move(fd)),
      blob_size_bytes_(blob_size_bytes),
      chunk_count_(ChunkRange::covering(0, blob_size_bytes).end),
      data_offset_bytes_(round_up((1 + chunk_count_) * kWordBytes, kChunkBytes)) {}

bool ChunkFile::removed() const {
  struct stat status {};
  return ::fstat(fd(), &status) != 0 || status.st_nlink == 0;
}

uint64_t ChunkFile::chunk_size_bytes(uint64_t chunk) const {
  return std::min(kChunkBytes, blob_size_bytes_ - chunk * kChunkBytes);
}

uint32_t ChunkFile::word(uint64_t index) const {
  std::array<std::byte, kWordBytes> bytes{};
  return try_pread(fd(), bytes, index * kWordBytes) ? load_le<uint32_t>(bytes.data()) : 0;
}

void ChunkFile::set_word(uint64_t index, uint32_t value) const {
  std::array<std::byte, kWordBytes> bytes{};
  store_le(bytes.data(), value);
  pwrite_all(fd(), bytes, index * kWordBytes, kWhat);
}

bool ChunkFile::read(uint64_t chunk, uint64_t offset_bytes, MutableBytes buffer, Trust required) const {
  const uint32_t expected = word(1 + chunk);
  std::array<std::byte, kChunkBytes> space;
  const MutableBytes data = MutableBytes(space).first(chunk_size_bytes(chunk));
  if (expected == 0 || !try_pread(fd(), data, data_offset_bytes_ + chunk * kChunkBytes)) return false;
  const uint32_t actual = checksum(chunk, data);
  if (expected != vouched(actual) && (expected != actual || required == Trust::kVouched)) return false;
  copy_from_chunk(chunk, data, offset_bytes, buffer);
  return true;
}

std::vector<bool> ChunkFile::listed(ChunkRange chunks) const {
  std::vector<bool> result(chunks.end - chunks.first);
  std::vector<uint32_t> words(result.size());
  // If the read is short or fails, the remaining words stay zero, so those chunks count as absent.
  if (::pread(fd(), words.data(), words.size() * kWordBytes,
              static_cast<off_t>((1 + chunks.first) * kWordBytes)) > 0) {
    for (size_t i = 0; i < words.size(); ++i) result[i] = words[i] != 0;
  }
  return result;
}

uint64_t ChunkFile::listed_bytes() const {
  const std::vector<bool> present = listed({0, chunk_count_});
  uint64_t total = 0;
  for (uint64_t chunk = 0; chunk < chunk_count_; ++chunk)
    total += present[chunk] ? chunk_size_bytes(chunk) : 0;
  return total;
}

Verdict ChunkFile::verdict() const {
  const auto stored = static_cast<Verdict>(word(0));
  return stored == Verdict::kGood || stored == Verdict::kBad ? stored : Verdict::kNone;
}

void ChunkFile::set_verdict(Verdict verdict) const { set_word(0, static_cast<uint32_t>(verdict)); }

void ChunkFile::write(uint64_t chunk, ByteView data, Trust trust) const {
  if (verdict() == Verdict::kGood) set_verdict(Verdict::kNone);
  pwrite_all(fd(), data, data_offset_bytes_ + chunk * kChunkBytes, kWhat);
  const uint32_t sum = checksum(chunk, data);
  set_word(1 + chunk, trust == Trust::kVouched ? vouched(sum) : sum);
}

bool ChunkFile::erase(ChunkRange chunks) const {
  if (verdict() == Verdict::kGood) set_verdict(Verdict::kNone);
  const std::vector<bool> present = listed(chunks);
  for (uint64_t chunk = chunks.first; chunk < chunks.end; ++chunk) {
    if (present[chunk - chunks.first]) set_word(1 + chunk, 0);
  }
  return ::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(data_offset_bytes_ + chunks.first * kChunkBytes),
                     static_cast<off_t>((chunks.end - chunks.first) * kChunkBytes)) == 0;
}

ChunkFile open_cached(const Path& state_directory, const Stub& stub) {
  const Path path = blocks_folder(state_directory) / stub.cache_name();
  return {UniqueFd(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), stub.blob_size_bytes};
}

std::string read_cached(const Path& state_directory, const Stub& stub, uint64_t offset_bytes,
                        uint64_t length_bytes) {
  const ChunkFile file = open_cached(state_directory, stub);
  const ChunkRange chunks = ChunkRange::covering(offset_bytes, length_bytes);
  std::string bytes;
  for (uint64_t chunk = chunks.first; chunk < chunks.end; ++chunk) {
    const size_t held_bytes = bytes.size();
    bytes.resize(std::min(length_bytes, (chunk + 1) * kChunkBytes - offset_bytes));
    if (!file.read(chunk, offset_bytes, as_mutable_bytes(bytes))) return bytes.substr(0, held_bytes);
  }
  return bytes;
}

}  // namespace aenv::cache
