#include "vmm/driver/page_set.h"

#include <algorithm>

namespace aenv::vmm {

void append(PageSet& set, PageRun run) {
  if (set.empty() || run.offset_bytes > set.back().end_bytes()) {
    set.push_back(run);
  } else {
    set.back().length_bytes = std::max(set.back().end_bytes(), run.end_bytes()) - set.back().offset_bytes;
  }
}

PageSet united(const PageSet& a, const PageSet& b) {
  PageSet both;
  for (auto i = a.begin(), j = b.begin(); i != a.end() || j != b.end();) {
    const bool from_a = j == b.end() || (i != a.end() && i->offset_bytes < j->offset_bytes);
    append(both, from_a ? *i++ : *j++);
  }
  return both;
}

uint64_t size_bytes(const PageSet& set) {
  uint64_t total = 0;
  for (const PageRun& run : set) total += run.length_bytes;
  return total;
}

}  // namespace aenv::vmm
