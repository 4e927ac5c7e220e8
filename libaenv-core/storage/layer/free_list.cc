#include "storage/layer/free_list.h"

#include "base/bytes.h"

namespace aenv::layer {
namespace {

std::optional<Space> pages_within(Sector start, Sector end) {
  const uint64_t from = round_up(start.bytes(), kPageBytes);
  const uint64_t to = end.bytes() / kPageBytes * kPageBytes;
  if (from >= to) return std::nullopt;
  return Space{Sector::floor(from), Sector::floor(to - from)};
}

}  // namespace

void FreeList::insert_run(Sector start, Sector end) {
  if (start == end) return;
  runs_.emplace(start, end);
  if (pages_within(start, end)) with_pages_.insert(start);
  size_bytes_ += (end - start).bytes();
}

void FreeList::erase_run(Runs::iterator run) {
  size_bytes_ -= (run->second - run->first).bytes();
  with_pages_.erase(run->first);
  runs_.erase(run);
}

void FreeList::add(Space space) {
  if (space.length == Sector()) return;
  Sector start = space.offset;
  Sector end = space.end();
  if (const auto after = runs_.find(end); after != runs_.end()) {
    end = after->second;
    erase_run(after);
  }
  if (auto before = runs_.lower_bound(start); before != runs_.begin() && (--before)->second == start) {
    start = before->first;
    erase_run(before);
  }
  insert_run(start, end);
}

void FreeList::remove(Space space) {
  const auto run = std::prev(runs_.upper_bound(space.offset));
  const auto [start, end] = *run;
  erase_run(run);
  insert_run(start, space.offset);
  insert_run(space.end(), end);
}

std::optional<Space> FreeList::first() const {
  if (runs_.empty()) return std::nullopt;
  const auto [start, end] = *runs_.begin();
  return Space{start, end - start};
}

std::optional<Space> FreeList::first_pages() const {
  if (with_pages_.empty()) return std::nullopt;
  const Sector start = *with_pages_.begin();
  return pages_within(start, runs_.at(start));
}

}  // namespace aenv::layer
