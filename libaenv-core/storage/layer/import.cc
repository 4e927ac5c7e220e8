#include "storage/layer/import.h"

#include "base/error.h"
#include "storage/layer/writer.h"

namespace aenv::layer {
namespace {

constexpr uint64_t kStepBytes = 256 * kKiB;

// Calls `visit(ByteRange)` for pieces of at most kStepBytes.
template <typename Visit>
void in_steps(const std::vector<ByteRange>& ranges, std::string_view step, Progress& progress, Visit visit) {
  progress.begin(step, total_length(ranges), Progress::Unit::kBytes);
  for (const ByteRange& range : ranges) {
    for (uint64_t at = range.offset_bytes; at < range.end_bytes(); at += kStepBytes) {
      const ByteRange piece{at, std::min(kStepBytes, range.end_bytes() - at)};
      visit(piece);
      progress.advance(piece.length_bytes);
    }
  }
}

// Divides `size_bytes` into pages, and calls `visit(ByteRange)` for each run of consecutive pages for which
// `wanted(ByteRange)` is true.
template <typename Wanted, typename Visit>
void for_each_page_run(uint64_t size_bytes, Wanted wanted, Visit visit) {
  ByteRange run;
  for (uint64_t at = 0; at < size_bytes; at += kPageBytes) {
    const ByteRange page{at, std::min(kPageBytes, size_bytes - at)};
    if (wanted(page)) {
      run.length_bytes += page.length_bytes;
      continue;
    }
    if (run.length_bytes != 0) visit(run);
    run = {page.end_bytes(), 0};
  }
  if (run.length_bytes != 0) visit(run);
}

ByteView part_of(ByteView bytes, ByteRange range) {
  return bytes.subspan(range.offset_bytes, range.length_bytes);
}

// The ranges in which the raw disk or the base has data, widened to whole pages and clipped at the disk's
// last sector.
std::vector<ByteRange> ranges_to_compare(const FileSource& raw, const Stack& base) {
  std::vector<ByteRange> ranges = data_ranges(raw);
  for (const ByteRange& range : data_ranges(base.index().all())) ranges.push_back(range);
  for (ByteRange& range : ranges) {
    const uint64_t start = range.offset_bytes / kPageBytes * kPageBytes;
    range = {start, round_up(range.end_bytes(), kPageBytes) - start};
  }
  return intersect(coalesce(std::move(ranges)), {0, round_up(raw.size_bytes(), kSectorBytes)});
}

}  // namespace

std::vector<ByteRange> data_ranges(const FileSource& file) {
  const int fd = file.local_file()->fd;
  std::vector<ByteRange> ranges;
  for (uint64_t at = 0; at < file.size_bytes(); at = ranges.back().end_bytes()) {
    const off_t start = ::lseek(fd, static_cast<off_t>(at), SEEK_DATA);
    if (start < 0 && errno == ENXIO) break;
    const off_t end = start < 0 ? -1 : ::lseek(fd, start, SEEK_HOLE);
    if (end <= start) return {{0, file.size_bytes()}};
    ranges.push_back({static_cast<uint64_t>(start), static_cast<uint64_t>(end - start)});
  }
  return intersect(ranges, {0, file.size_bytes()});
}

std::vector<ByteRange> data_ranges(std::span<const Extent> extents) {
  std::vector<ByteRange> ranges;
  for (const Extent& extent : extents) {
    if (!extent.zeroed) ranges.push_back({extent.offset.bytes(), extent.length.bytes()});
  }
  return coalesce(std::move(ranges));
}

void import_raw(const FileSource& raw, const Stack& base, int fd, const std::string& name,
                Progress& progress) {
  if (raw.size_bytes() == 0)
    fail(ErrorCode::kDamaged, "{}: is empty, and a layer cannot describe an empty disk", raw.name());
  check_depth(base.layers().size() + 1);
  LayerWriter writer(fd, name,
                     {.virtual_size_bytes = raw.size_bytes(),
                      .parent_uuid = base.layers().empty() ? Uuid() : base.layers().back().trailer().uuid});
  std::vector<std::byte> wanted(kStepBytes);
  std::vector<std::byte> below(kStepBytes);
  in_steps(ranges_to_compare(raw, base), "importing", progress, [&](ByteRange piece) {
    const uint64_t present = std::min(piece.length_bytes, raw.size_bytes() - piece.offset_bytes);
    raw.read(piece.offset_bytes, MutableBytes(wanted).first(present));
    std::memset(wanted.data() + present, 0, piece.length_bytes - present);
    base.read_padded(piece.offset_bytes, MutableBytes(below).first(piece.length_bytes));
    for_each_page_run(
        piece.length_bytes,
        [&](ByteRange page) { return as_text(part_of(wanted, page)) != as_text(part_of(below, page)); },
        [&](ByteRange run) {
          writer.write_sparse(piece.offset_bytes + run.offset_bytes, part_of(wanted, run));
        });
  });
  writer.seal();
}

void pwrite_sparse(int fd, ByteView data, uint64_t offset_bytes, std::string_view name) {
  for_each_page_run(
      data.size(), [&](ByteRange page) { return !all_zero(part_of(data, page)); },
      [&](ByteRange run) { pwrite_all(fd, part_of(data, run), offset_bytes + run.offset_bytes, name); });
}

void export_sparse(const Stack& stack, ByteRange range, int fd, const std::string& name, Progress& progress) {
  check_range(range.offset_bytes, range.length_bytes, stack.size_bytes());
  if (::ftruncate(fd, static_cast<off_t>(range.length_bytes)) != 0) fail_errno("{}", name);
  std::vector<std::byte> buffer(kStepBytes);
  in_steps(intersect(data_ranges(stack.index().all()), range), "writing", progress, [&](ByteRange piece) {
    const MutableBytes data = MutableBytes(buffer).first(piece.length_bytes);
    stack.read(piece.offset_bytes, data);
    pwrite_sparse(fd, data, piece.offset_bytes - range.offset_bytes, name);
  });
}

void export_stream(const Stack& stack, ByteRange range, int fd, const std::string& name, Progress& progress) {
  check_range(range.offset_bytes, range.length_bytes, stack.size_bytes());
  std::vector<std::byte> buffer(kStepBytes);
  in_steps({range}, "writing", progress, [&](ByteRange piece) {
    const MutableBytes data = MutableBytes(buffer).first(piece.length_bytes);
    stack.read(piece.offset_bytes, data);
    write_all(fd, data, name);
  });
}

}  // namespace aenv::layer
