#pragma once

#include <cstdint>
#include <vector>

#include "base/arch.h"

namespace aenv::vmm {

using arch::kPageBytes;

// Whole pages of guest memory.
struct PageRun {
  uint64_t offset_bytes = 0;
  uint64_t length_bytes = 0;

  [[nodiscard]] uint64_t end_bytes() const { return offset_bytes + length_bytes; }
  bool operator==(const PageRun&) const = default;
};

// The runs are in ascending order, and are neither overlapping nor touching.
using PageSet = std::vector<PageRun>;

// Adds a run that begins at or after the start of the set's last run.
void append(PageSet& set, PageRun run);
PageSet united(const PageSet& a, const PageSet& b);
uint64_t size_bytes(const PageSet& set);

}  // namespace aenv::vmm
