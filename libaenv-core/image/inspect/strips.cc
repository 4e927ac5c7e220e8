#include "image/inspect/strips.h"

#include <utility>

#include "image/inspect/subject.h"
#include "storage/layer/import.h"

namespace aenv::inspect {
namespace {

using layer::ByteRange;

// The used parts of the disk, laid end to end and cut into columns.
class Axis {
 public:
  Axis(std::vector<ByteRange> used, size_t max_columns) : used_(layer::coalesce(std::move(used))) {
    uint64_t total = 0;
    for (const ByteRange& range : used_) starts_.push_back(std::exchange(total, total + range.length_bytes));
    step_ = std::max<uint64_t>(1, (total + max_columns - 1) / max_columns);
    for (size_t i = 0; i < used_.size(); ++i) {
      for (uint64_t at = round_up(starts_[i], step_); at < starts_[i] + used_[i].length_bytes; at += step_) {
        offsets_.push_back(used_[i].offset_bytes + at - starts_[i]);
      }
    }
  }

  [[nodiscard]] uint64_t bytes_per_column() const { return step_; }
  [[nodiscard]] const std::vector<uint64_t>& offsets() const { return offsets_; }

  // How many bytes of the ranges fall in each column.
  [[nodiscard]] std::vector<uint64_t> spread(const std::vector<ByteRange>& ranges) const {
    std::vector<uint64_t> sums(offsets_.size());
    for (const ByteRange& range : ranges) {
      const uint64_t end = position_of(range.end_bytes());
      for (uint64_t at = position_of(range.offset_bytes); at < end;) {
        const uint64_t count = std::min(end - at, step_ - at % step_);
        sums[at / step_] += count;
        at += count;
      }
    }
    return sums;
  }

 private:
  [[nodiscard]] uint64_t position_of(uint64_t offset_bytes) const {
    const auto after = std::ranges::upper_bound(used_, offset_bytes, {}, &ByteRange::offset_bytes);
    if (after == used_.begin()) return 0;
    const auto i = static_cast<size_t>(after - used_.begin() - 1);
    return starts_[i] + std::min(used_[i].length_bytes, offset_bytes - used_[i].offset_bytes);
  }

  std::vector<ByteRange> used_;
  std::vector<uint64_t> starts_;
  std::vector<uint64_t> offsets_;
  uint64_t step_ = 1;
};

Cell cell_of(uint64_t data, uint64_t shown, uint64_t zeros, uint64_t column_bytes) {
  if (zeros > data) return Cell::kZeros;
  if (data == 0) return Cell::kNothing;
  if (2 * shown < data) return Cell::kHidden;
  return 2 * shown < column_bytes ? Cell::kSomeData : Cell::kMostlyData;
}

}  // namespace

Strips make_strips(const layer::Stack& stack, size_t max_columns) {
  std::vector<ByteRange> used;
  for (const layer::Layer& layer : stack.layers()) {
    for (const ByteRange& range : layer::data_ranges(layer.extents())) used.push_back(range);
  }
  const Axis axis(std::move(used), max_columns);
  const auto shown_ranges = shown_data(stack);

  Strips strips{.column_offsets_bytes = axis.offsets(), .bytes_per_column = axis.bytes_per_column()};
  for (const layer::Layer& layer : stack.layers()) {
    std::vector<ByteRange> zeroed;
    for (const layer::Extent& extent : layer.extents()) {
      if (extent.zeroed) zeroed.push_back({extent.offset.bytes(), extent.length.bytes()});
    }
    const std::vector<ByteRange>& showing = shown_ranges[strips.layers.size()];
    const std::vector<uint64_t> data = axis.spread(layer::data_ranges(layer.extents()));
    const std::vector<uint64_t> shown = axis.spread(showing);
    const std::vector<uint64_t> zeros = axis.spread(zeroed);
    Strips::Strip strip{.data_bytes = layer.data_bytes(), .shown_bytes = layer::total_length(showing)};
    for (size_t i = 0; i < data.size(); ++i) {
      strip.cells.push_back(cell_of(data[i], shown[i], zeros[i], axis.bytes_per_column()));
    }
    strips.layers.push_back(std::move(strip));
  }
  return strips;
}

}  // namespace aenv::inspect
