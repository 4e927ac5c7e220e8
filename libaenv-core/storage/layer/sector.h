#pragma once

#include <compare>
#include <cstdint>

#include "base/arch.h"

namespace aenv::layer {

constexpr uint64_t kSectorBytes = 512;
using arch::kPageBytes;

// A position or a length in 512-byte sectors, with its own type so that it cannot be mixed up with a number
// of bytes.
class Sector {
 public:
  constexpr Sector() = default;
  constexpr explicit Sector(uint64_t count) : count_(count) {}
  // `floor` gives the sector that holds a byte offset, and `ceil` the first sector that starts at or after
  // the offset.
  static constexpr Sector floor(uint64_t bytes) { return Sector(bytes / kSectorBytes); }
  static constexpr Sector ceil(uint64_t bytes) {
    return Sector(bytes / kSectorBytes + (bytes % kSectorBytes != 0 ? 1 : 0));
  }

  [[nodiscard]] constexpr uint64_t count() const { return count_; }
  [[nodiscard]] constexpr uint64_t bytes() const { return count_ * kSectorBytes; }

  constexpr Sector operator+(Sector other) const { return Sector(count_ + other.count_); }
  constexpr Sector operator-(Sector other) const { return Sector(count_ - other.count_); }
  constexpr Sector& operator+=(Sector other) { return *this = *this + other; }
  constexpr auto operator<=>(const Sector&) const = default;

 private:
  uint64_t count_ = 0;
};

}  // namespace aenv::layer
