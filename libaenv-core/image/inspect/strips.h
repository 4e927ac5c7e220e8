#pragma once

#include "storage/layer/stack.h"

namespace aenv::inspect {

// What a layer has in one column of a picture.
enum class Cell : uint8_t {
  kNothing,
  kZeros,       // zeroed mappings
  kHidden,      // data that higher layers mostly hide
  kSomeData,    // data that shows, in under half of the column
  kMostlyData,  // data that shows, in half of the column or more
};

// A picture of a stack, with one row of cells for each layer. Disks are mostly empty, so the columns cover
// only the parts where some layer has data.
struct Strips {
  struct Strip {
    std::vector<Cell> cells;
    uint64_t data_bytes = 0;
    uint64_t shown_bytes = 0;
  };
  std::vector<Strip> layers;                   // bottom first
  std::vector<uint64_t> column_offsets_bytes;  // where on the disk each column begins
  uint64_t bytes_per_column = 0;
};

Strips make_strips(const layer::Stack& stack, size_t max_columns);

}  // namespace aenv::inspect
