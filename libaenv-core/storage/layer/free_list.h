#pragma once

#include <map>
#include <optional>
#include <set>

#include "storage/layer/sector.h"

namespace aenv::layer {

// A run of sectors in a file.
struct Space {
  Sector offset;
  Sector length;

  [[nodiscard]] Sector end() const { return offset + length; }
};

// The parts of a file that may be written again. Runs that touch are joined. Not thread-safe.
class FreeList {
 public:
  // No part of `space` may be on the list already.
  void add(Space space);
  // `space` must lie within one run.
  void remove(Space space);

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  // The free run with the lowest offset.
  [[nodiscard]] std::optional<Space> first() const;
  // The whole pages of the lowest run that has any.
  [[nodiscard]] std::optional<Space> first_pages() const;

 private:
  using Runs = std::map<Sector, Sector>;  // each run's end, by its start

  void insert_run(Sector start, Sector end);
  void erase_run(Runs::iterator run);

  Runs runs_;
  std::set<Sector> with_pages_;  // the starts of the runs that hold a whole page
  uint64_t size_bytes_ = 0;
};

}  // namespace aenv::layer
