#pragma once

#include <random>

#include "storage/layer/writer.h"
#include "unit/support.h"

namespace aenv::layer::test {

using aenv::test::expect_error;
using aenv::test::Scratch;
using Bytes = std::vector<std::byte>;

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t below(uint64_t limit) { return engine_() % limit; }
  Bytes bytes(size_t count) {
    Bytes result(round_up(count, 8));
    for (size_t at = 0; at < result.size(); at += 8) store_le<uint64_t>(result.data() + at, engine_());
    result.resize(count);
    return result;
  }

  struct Range {
    uint64_t offset;
    uint64_t length;
  };
  // Mostly short, in multiples of `unit`.
  Range range(uint64_t size, uint64_t unit) {
    const uint64_t offset = below(size / unit);
    const uint64_t longest = (below(8) == 0 ? 96 * kKiB : 8 * kKiB) / unit;
    return {offset * unit, (1 + below(std::min(longest, size / unit - offset))) * unit};
  }

 private:
  std::mt19937_64 engine_;
};

inline void put(Bytes& model, uint64_t offset, const Bytes& data) {
  std::memcpy(model.data() + offset, data.data(), data.size());
}

template <typename Readable>
bool reads_as(const Readable& disk, const Bytes& model, uint64_t offset, uint64_t length) {
  Bytes got(length, std::byte{0x5a});
  disk.read(offset, got);
  return std::memcmp(got.data(), model.data() + offset, length) == 0;
}

template <typename Readable>
bool reads_as(const Readable& disk, const Bytes& model) {
  return reads_as(disk, model, 0, model.size());
}

// Writes a layer of `steps` random changes, and makes the same changes to `model`.
inline Path write_random_layer(const Path& path, Bytes& model, Dice& dice, int steps) {
  const UniqueFd fd = open_file(path, O_RDWR | O_CREAT | O_EXCL);
  LayerWriter writer(fd.get(), path, {.virtual_size_bytes = model.size()});
  for (int step = 0; step < steps; ++step) {
    const auto range = dice.range(model.size(), dice.below(2) == 0 ? kSectorBytes : kPageBytes);
    if (dice.below(4) == 0) {
      writer.zero(range.offset, range.length);
      put(model, range.offset, Bytes(range.length));
    } else {
      const Bytes data = dice.bytes(range.length);
      writer.write(range.offset, data);
      put(model, range.offset, data);
    }
  }
  writer.seal();
  return path;
}

}  // namespace aenv::layer::test
