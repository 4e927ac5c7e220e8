#pragma once

#include "vmm/driver/vmm.h"

namespace aenv::vmm {

// A file, as long as guest memory, that a VMM writes pages into. In it a hole means "unchanged", and zeros
// are data. Pages accumulate in the file until it is cleared, and a later write of a page replaces an earlier
// one.
class MemoryDump {
 public:
  MemoryDump(UniqueFd file, uint64_t memory_bytes);

  // Whether holes in the file are exact to the page. If not, as where the host forces huge pages on tmpfs,
  // the VMM must write all of memory. The host's setting may change, so ask before each snapshot.
  [[nodiscard]] bool holes_are_exact() const;

  // Stores every page that is not a hole.
  void store_written(const MemoryTarget& target) const;
  // For a dump of all of memory: stores the pages that differ from the last snapshot.
  void store_differing(const MemoryTarget& target) const;
  void clear() const;

 private:
  UniqueFd file_;
  uint64_t memory_bytes_;
  bool probe_was_exact_ = false;
};

// Whether the kernel may give huge pages to a file in memory, by its settings in `folder`. A file on a tmpfs
// that is mounted with huge=never has none unless they are forced.
bool may_get_huge_pages(bool is_memfd, const Path& folder = "/sys/kernel/mm/transparent_hugepage");

}  // namespace aenv::vmm
