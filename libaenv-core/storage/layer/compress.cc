#include "storage/layer/compress.h"

#include <lz4.h>
#include <sys/stat.h>
#include <zstd.h>

#include <bit>
#include <deque>
#include <future>

#include "base/error.h"
#include "storage/layer/crc32c.h"
#include "storage/layer/tar_wrapper.h"

namespace aenv::layer {
namespace {

using Bytes = std::vector<std::byte>;

// Reads a source in parts, calls `transform` on several at once, and hands the results to `consume` in order.
template <typename Transform, typename Consume>
void transform_in_parallel(const ByteSource& source, Progress& progress, Transform transform,
                           Consume consume) {
  static constexpr uint64_t kPartBytes = kMiB;
  const size_t max_running = std::min(std::thread::hardware_concurrency(), 32U) + 1;
  const auto part_length = [&](uint64_t offset) {
    return std::min(kPartBytes, source.size_bytes() - offset);
  };
  const auto work = [&](uint64_t offset) {
    Bytes part(part_length(offset));
    source.read(offset, part);
    return transform(std::move(part));
  };
  std::deque<std::future<decltype(work(0))>> running;
  for (uint64_t done = 0, begun = 0; done < source.size_bytes(); done += kPartBytes) {
    for (; begun < source.size_bytes() && running.size() < max_running; begun += kPartBytes) {
      running.push_back(std::async(std::launch::async, work, begun));
    }
    consume(running.front().get());
    running.pop_front();
    progress.advance(part_length(done));
  }
}

struct CompressedPart {
  Bytes blocks;
  Bytes table;
};

size_t encode_block(ByteView block, MutableBytes room, const CompressOptions& options, ZSTD_CCtx* zstd) {
  if (options.compression == Compression::kLz4) {
    return static_cast<size_t>(
        LZ4_compress_default(as_text(block).data(), reinterpret_cast<char*>(room.data()),
                             static_cast<int>(block.size()), static_cast<int>(room.size())));
  }
  const size_t size =
      ZSTD_compressCCtx(zstd, room.data(), room.size(), block.data(), block.size(), options.zstd_level);
  if (ZSTD_isError(size) != 0) fail(ErrorCode::kFailed, "zstd: {}", ZSTD_getErrorName(size));
  return size;
}

CompressedPart compress_part(ByteView part, const CompressOptions& options) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> zstd(ZSTD_createCCtx(), &ZSTD_freeCCtx);
  if (!zstd) throw std::bad_alloc();
  Bytes room(2 * options.block_bytes);  // enough even if LZ4 or zstd makes the block larger
  CompressedPart result;
  result.blocks.reserve(part.size());
  for (size_t at = 0; at < part.size(); at += options.block_bytes) {
    const ByteView block = part.subspan(at, std::min(options.block_bytes, part.size() - at));
    const size_t size = encode_block(block, room, options, zstd.get());
    store_le(&room[size], zfile_block_crc(ByteView(room).first(size)));
    result.blocks.insert(result.blocks.end(), room.data(), room.data() + size + kZFileCrcBytes);
    result.table.resize(result.table.size() + sizeof(uint32_t));
    store_le(&result.table[result.table.size() - sizeof(uint32_t)],
             static_cast<uint32_t>(size + kZFileCrcBytes));
  }
  return result;
}

bool is_at_start_of_file(int fd) {
  struct stat status {};
  return ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && ::lseek(fd, 0, SEEK_CUR) == 0 &&
         (::fcntl(fd, F_GETFL) & O_APPEND) == 0;
}

}  // namespace

uint64_t compress(const ByteSource& contents, int fd, const std::string& name, const CompressOptions& options,
                  Progress& progress) {
  if (!std::has_single_bit(options.block_bytes) || options.block_bytes < 4 * kKiB ||
      options.block_bytes > 32 * kKiB) {
    fail(ErrorCode::kUsage, "the block size must be 4K, 8K, 16K or 32K, not {}", options.block_bytes);
  }
  const bool seekable = is_at_start_of_file(fd);
  if (options.tar && !seekable)
    fail(ErrorCode::kUsage, "{}: the tar wrapper needs a file, not a stream", name);
  progress.begin("compressing", contents.size_bytes(), Progress::Unit::kBytes);

  constexpr uint64_t kCommonFlags = ZFileHeader::kIsData | ZFileHeader::kHasChecksums;
  ZFileHeader header{.flags = kCommonFlags | ZFileHeader::kIsHeader,
                     .block_bytes = static_cast<uint32_t>(options.block_bytes),
                     .compression = options.compression,
                     .block_crcs = true};
  if (options.tar) write_all(fd, TarPrefix{}, name);
  write_all(fd, header.encode(), name);
  header.table_offset_bytes = ZFileHeader::kBytes;
  Bytes table;
  transform_in_parallel(
      contents, progress, [&](const Bytes& part) { return compress_part(part, options); },
      [&](const CompressedPart& part) {
        write_all(fd, part.blocks, name);
        header.table_offset_bytes += part.blocks.size();
        table.insert(table.end(), part.table.begin(), part.table.end());
      });
  write_all(fd, table, name);

  header.flags = kCommonFlags | ZFileHeader::kIsSealed;
  header.block_count = table.size() / sizeof(uint32_t);
  header.original_size_bytes = contents.size_bytes();
  header.table_crc = raw_crc32c(0, table);
  write_all(fd, header.encode(), name);
  header.flags = kCommonFlags | ZFileHeader::kIsHeader | ZFileHeader::kIsComplete;
  if (seekable) pwrite_all(fd, header.encode(), options.tar ? sizeof(TarPrefix) : 0, name);

  const uint64_t zfile_bytes = header.table_offset_bytes + table.size() + ZFileHeader::kBytes;
  if (!options.tar) return zfile_bytes;
  write_all(fd, Bytes(tar_suffix_bytes(zfile_bytes)), name);
  pwrite_all(fd, encode_tar_prefix(zfile_bytes), 0, name);
  return sizeof(TarPrefix) + zfile_bytes + tar_suffix_bytes(zfile_bytes);
}

void copy_source(const ByteSource& contents, int fd, const std::string& name, Progress& progress,
                 const std::function<void(ByteView)>& on_bytes) {
  transform_in_parallel(
      contents, progress, [](Bytes part) { return part; },
      [&](const Bytes& part) {
        if (on_bytes) on_bytes(part);
        write_all(fd, part, name);
      });
}

}  // namespace aenv::layer
