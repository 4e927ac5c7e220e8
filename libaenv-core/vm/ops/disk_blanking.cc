#include "vm/ops/disk_blanking.h"

// A file's data may be overwritten anywhere. Metadata may not: a short secret such as "data" also occurs in
// numbers and in the names of other files. So metadata is blanked only where a match cannot be chance.

#include <algorithm>
#include <bitset>

#include "base/secret_forms.h"
#include "image/inspect/free_space.h"
#include "storage/layer/ext4_blanking.h"

namespace aenv::vm {
namespace {

using layer::ByteRange;

constexpr uint64_t kBlankingStepBytes = kMiB;
// A file's next block may lie anywhere on the disk. So the beginning of a secret at the end of a block is
// blanked by itself if it has this many bytes, and so is the end of a secret at the beginning of a block.
constexpr size_t kMinFragmentBytes = 8;

size_t count_distinct_bytes(std::string_view text) {
  std::bitset<256> seen;
  for (const char byte : text) seen.set(static_cast<unsigned char>(byte));
  return seen.count();
}

// A binary secret may have runs of zeros or small numbers, of which every disk is full.
bool is_common_binary(std::string_view text) {
  const auto is_binary = [](unsigned char byte) { return byte < '\t' || byte == 0xff; };
  return std::ranges::any_of(text, is_binary) && count_distinct_bytes(text) < 8;
}

bool cannot_be_chance(std::string_view text) {
  return text.size() >= kMinDistinctiveBytes && count_distinct_bytes(text) >= 4;
}

// How many of the last bytes of `text` are the beginning of a piece, or 0 if they are too few.
size_t fragment_at_end(const TextSet& pieces, std::string_view text) {
  for (size_t at = 0; (at = pieces.next_candidate(text, at)) + kMinFragmentBytes <= text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    if (pieces.is_incomplete(rest) && count_distinct_bytes(rest) >= 5 && !is_common_binary(rest))
      return rest.size();
  }
  return 0;
}

std::vector<ByteRange> blocks_with_data(const layer::Stack& stack, uint64_t block_bytes) {
  std::vector<ByteRange> blocks;
  for (const layer::Extent& extent : stack.extents()) {
    if (extent.zeroed) continue;
    const uint64_t begin = extent.offset.bytes() / block_bytes * block_bytes;
    blocks.push_back({begin, round_up(extent.end().bytes(), block_bytes) - begin});
  }
  return layer::coalesce(std::move(blocks));
}

}  // namespace

// The work on one disk.
class DiskBlanker::Pass {
 public:
  Pass(const DiskBlanker& blanker, const layer::Stack& disk, size_t first)
      : blanker_(blanker),
        disk_(disk),
        below_(std::vector(disk.layers().begin(), disk.layers().begin() + static_cast<ptrdiff_t>(first))),
        ext4_([&](uint64_t offset_bytes, MutableBytes buffer) { disk.read_padded(offset_bytes, buffer); }) {}

  [[nodiscard]] uint64_t block_bytes() const { return ext4_.block_bytes(); }

  // Returns the blanked content of `part`, which is whole blocks.
  std::string blanked(ByteRange part) {
    // The margins show a secret that begins or ends in a neighbouring block, whichever layer has that.
    const uint64_t margin = std::min<uint64_t>(part.offset_bytes, kSecretPieceBytes);
    window_at_ = part.offset_bytes - margin;
    window_.resize(margin + part.length_bytes + kSecretPieceBytes);
    disk_.read_padded(window_at_, as_mutable_bytes(window_));
    find_secrets(margin, margin + part.length_bytes);

    std::string content = window_.substr(margin, part.length_bytes);
    for (uint64_t at = 0; at < content.size() && !found_.empty(); at += block_bytes())
      blank_block(part.offset_bytes + at, as_mutable_bytes(content).subspan(at, block_bytes()));
    return content;
  }

 private:
  void find_secrets(size_t begin, size_t end) {
    found_.clear();
    certain_.clear();
    const std::string_view window = window_;
    for (size_t at = 0; (at = blanker_.pieces_.next_candidate(window, at)) < end; ++at) {
      const std::string_view match = window.substr(at, blanker_.pieces_.longest_match(window.substr(at)));
      note(at, match.size(), cannot_be_chance(match));
    }
    for (size_t at = begin; at < end; at += block_bytes()) {
      std::string head(window.substr(at, kSecretPieceBytes));
      std::ranges::reverse(head);
      note(at, fragment_at_end(blanker_.reversed_pieces_, head), false);
      const size_t next = at + block_bytes();
      const size_t size =
          fragment_at_end(blanker_.pieces_, window.substr(next - kSecretPieceBytes, kSecretPieceBytes));
      note(next - size, size, false);
    }
    found_ = layer::coalesce(std::move(found_));
    certain_ = layer::coalesce(std::move(certain_));
  }

  void note(size_t at, size_t size, bool is_certain) {
    if (size == 0) return;
    std::string before(size, '\0');
    below_.read_padded(window_at_ + at, as_mutable_bytes(before));
    if (window_.compare(at, size, before) == 0) return;
    found_.push_back({window_at_ + at, size});
    if (is_certain) certain_.push_back(found_.back());
  }

  void blank_block(uint64_t offset_bytes, MutableBytes block) {
    const ByteRange whole{offset_bytes, block.size()};
    if (layer::intersect(found_, whole).empty()) return;
    if (!structures_) structures_ = inspect::fixed_structures(disk_);
    const bool is_metadata =
        !layer::intersect(*structures_, whole).empty() || layer::Ext4Blanker::looks_like_metadata(block);
    std::vector<ByteRange> spans = layer::intersect(is_metadata ? certain_ : found_, whole);
    for (ByteRange& span : spans) span.offset_bytes -= offset_bytes;
    if (!is_metadata) {
      for (const auto& [at, size] : spans) std::ranges::fill(block.subspan(at, size), std::byte{'*'});
    } else if (!spans.empty()) {
      ext4_.blank_metadata(block, spans);
    }
  }

  const DiskBlanker& blanker_;
  const layer::Stack& disk_;
  const layer::Stack below_;
  layer::Ext4Blanker ext4_;
  std::optional<std::vector<ByteRange>> structures_;  // read once a secret is found

  std::string window_;
  uint64_t window_at_ = 0;
  std::vector<ByteRange> found_;    // where on the disk the window has secrets
  std::vector<ByteRange> certain_;  // those of them that cannot be chance
};

DiskBlanker::DiskBlanker(const std::vector<std::string>& values) {
  std::vector<std::string> pieces = pieces_of_secrets({values.begin(), values.end()});
  std::erase_if(pieces, is_common_binary);
  pieces_ = TextSet(pieces);
  for (std::string& piece : pieces) std::ranges::reverse(piece);
  reversed_pieces_ = TextSet(std::move(pieces));
}

void DiskBlanker::rewrite(const layer::Stack& disk, size_t first, layer::LayerWriter& writer,
                          Progress& progress) const {
  const layer::Stack top(
      std::vector(disk.layers().begin() + static_cast<ptrdiff_t>(first), disk.layers().end()));
  for (const layer::Extent& extent : top.extents()) {
    if (extent.zeroed) writer.zero(extent.offset.bytes(), extent.length.bytes());
  }
  Pass pass(*this, disk, first);
  const std::vector<ByteRange> runs = blocks_with_data(top, pass.block_bytes());
  progress.begin("blanking secrets", layer::total_length(runs), Progress::Unit::kBytes);
  for (const ByteRange& run : runs) {
    for (uint64_t at = run.offset_bytes; at < run.end_bytes(); at += kBlankingStepBytes) {
      const std::string content = pass.blanked({at, std::min(kBlankingStepBytes, run.end_bytes() - at)});
      writer.write(at, as_bytes(content).first(std::min<uint64_t>(content.size(), disk.size_bytes() - at)));
      progress.advance(content.size());
    }
  }
}

}  // namespace aenv::vm
