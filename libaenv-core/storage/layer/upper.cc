#include "storage/layer/upper.h"

#include "base/error.h"
#include "storage/layer/sync.h"

namespace aenv::layer {
namespace {

// Each compaction costs a few syncs, so even a small upper may waste this much space.
constexpr uint64_t kMinIdleBytes = kMiB;
constexpr uint64_t kMaxIdleBytesWithoutData = 64 * kMiB;
constexpr uint64_t kSpareEntries = 16384;

}  // namespace

Upper::Upper(UniqueFd data, std::string name, IndexLog log)
    : data_(std::move(data)), name_(std::move(name)), uuid_(log.header().uuid), log_(std::move(log)) {}

std::shared_ptr<Upper> Upper::create(const Path& data, const Path& index, Header identity) {
  UniqueFd fd = open_file(data, O_RDWR | O_CREAT | O_EXCL);
  ScopeExit undo([&] {
    ::unlink(index.c_str());
    ::unlink(data.c_str());
  });
  identity.flags = Header::kIsHeader | Header::kIsData;
  pwrite_all(fd.get(), encode_header(identity), 0, data.native());
  std::shared_ptr<Upper> upper(new Upper(std::move(fd), data, IndexLog::create(index, identity)));
  undo.dismiss();
  return upper;
}

std::shared_ptr<Upper> Upper::recover(const Path& data, IndexLog log) {
  std::shared_ptr<Upper> upper(new Upper(open_file(data, O_RDWR), data, std::move(log)));
  upper->extents_ = upper->log_.replay(Sector::floor(size_of(upper->data_fd(), upper->name_)));
  upper->log_.adopt();
  upper->write_header();
  // Superseded log entries must still point into the file, so it is not shortened.
  upper->data_end_ = Sector::floor(size_of(upper->data_fd(), upper->name_));

  std::vector<Extent> used = upper->extents_.to_vector();
  std::erase_if(used, [](const Extent& extent) { return extent.zeroed; });
  std::sort(used.begin(), used.end(),
            [](const Extent& a, const Extent& b) { return a.file_offset < b.file_offset; });
  used.push_back({.file_offset = upper->data_end_});
  Sector at = kFirstDataSector;
  for (const Extent& extent : used) {
    if (extent.file_offset < at) fail(ErrorCode::kDamaged, "{}: two index entries share data", upper->name_);
    if (extent.file_offset > at) upper->free_space({at, extent.file_offset - at});
    at = extent.file_offset + extent.length;
    upper->live_bytes_ += extent.length.bytes();
  }
  return upper;
}

void Upper::write_header() {
  Header header = log_.header();
  header.flags = Header::kIsHeader | Header::kIsData;
  header.index_offset_bytes = 0;
  pwrite_all(data_fd(), encode_header(header), 0, name_);
}

void Upper::write(Sector offset, ByteView whole_sectors) {
  const std::scoped_lock lock(write_mutex_);
  data_dirty_ = true;
  const auto part = [&](uint64_t offset_bytes, uint64_t length_bytes) {
    return whole_sectors.subspan(offset_bytes - offset.bytes(), length_bytes);
  };
  std::vector<Space> unmapped;
  for_each_run(extents_, offset.bytes(), whole_sectors.size(), [&](const ByteRun& run) {
    const Space space{Sector::floor(run.offset_bytes), Sector::floor(run.length_bytes)};
    if (run.has_data()) {
      pwrite_all(data_fd(), part(run.offset_bytes, run.length_bytes), run.file_offset_bytes(), name_);
    } else if (!unmapped.empty() && unmapped.back().offset + unmapped.back().length == space.offset) {
      unmapped.back().length += space.length;
    } else {
      unmapped.push_back(space);
    }
  });
  for (const Space& space : unmapped)
    write_new(space.offset, part(space.offset.bytes(), space.length.bytes()));
}

// The limit on freed space that needs a flush to become reusable, and also the limit on reusable space that
// may lie unused while the file grows. The two limits keep the file from getting much longer than twice the
// most data that it has held.
uint64_t Upper::max_idle_bytes() const {
  return std::max(live_bytes_ / 2,
                  std::clamp(log_.header().virtual_size_bytes / 2, kMinIdleBytes, kMaxIdleBytesWithoutData));
}

// Finds reusable space for the start of a write, or nullopt to append. Whole pages of the disk reuse whole
// pages of the file. Other writes are appended, unless more than max_idle_bytes is unused, and then they take
// the lowest free run.
std::optional<Space> Upper::find_reusable(Sector offset, Sector length) const {
  const Sector pages = Sector::floor(length.bytes() / kPageBytes * kPageBytes);
  if (offset.bytes() % kPageBytes == 0 && pages != Sector()) {
    if (const auto space = reusable_.first_pages())
      return Space{space->offset, std::min(space->length, pages)};
  }
  const auto space = reusable_.first();
  if (!space || reusable_.size_bytes() <= max_idle_bytes()) return std::nullopt;
  return Space{space->offset, std::min(space->length, length)};
}

void Upper::write_new(Sector offset, ByteView bytes) {
  while (!bytes.empty()) {
    const Sector length = Sector::floor(bytes.size());
    const std::optional<Space> reused = find_reusable(offset, length);
    const Space space = reused.value_or(Space{place_data(data_end_, offset, length), length});
    pwrite_all(data_fd(), bytes.first(space.length.bytes()), space.offset.bytes(), name_);
    record({offset, space.length, space.offset});
    live_bytes_ += space.length.bytes();
    if (reused) {
      reusable_.remove(space);
    } else {
      reusable_.add({data_end_, space.offset - data_end_});
      data_end_ = space.end();
    }
    offset += space.length;
    bytes = bytes.subspan(space.length.bytes());
  }
}

uint64_t Upper::zero(Sector offset, Sector length) {
  const std::scoped_lock lock(write_mutex_);
  std::vector<Space> dropped;
  bool changes = false;
  for_each_run(extents_, offset.bytes(), length.bytes(), [&](const ByteRun& run) {
    changes = changes || run.extent == nullptr || run.has_data();
    if (run.has_data()) {
      dropped.push_back({Sector::floor(run.file_offset_bytes()), Sector::floor(run.length_bytes)});
    }
  });
  if (!changes) return 0;
  record({.offset = offset, .length = length, .zeroed = true});
  uint64_t dropped_bytes = 0;
  for (const Space& space : dropped) {
    dropped_bytes += space.length.bytes();
    free_space(space);
  }
  live_bytes_ -= dropped_bytes;
  return dropped_bytes;
}

void Upper::record(const Extent& extent) {
  log_.append(extent);
  const std::unique_lock lock(extents_mutex_);
  extents_.insert(extent);
}

// Punching the hole before the log is synced is safe: if a power cut brings the old entry back, the hole
// reads as the zeros that the caller asked for. If the filesystem cannot punch holes, the space just stays
// allocated until it is reused.
void Upper::free_space(Space space) {
  ::fallocate(data_fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(space.offset.bytes()),
              static_cast<off_t>(space.length.bytes()));
  freed_.push_back(space);
  freed_bytes_ += space.length.bytes();
}

void Upper::flush() {
  const std::scoped_lock flushing(flush_mutex_);
  if (sync_failed_) throw system_error(EIO, fmt::format("{}: an earlier sync failed", name_));
  std::unique_lock lock(write_mutex_);
  const uint64_t count = log_.entry_count();
  // An empty upper needs no sync: it is created again if a power cut loses its files.
  if (count == 0 && freed_.empty()) return;
  const bool index_dirty = count != log_.synced_count() || !ever_flushed_;
  const bool data_dirty = std::exchange(data_dirty_, false);
  const std::vector<Space> freed = std::exchange(freed_, {});
  lock.unlock();

  sync_failed_ = true;
  if (data_dirty && ::fdatasync(data_fd()) != 0) fail_errno("syncing {}", name_);
  if (index_dirty) {
    lock.lock();
    log_.mark_synced(count);
    lock.unlock();
    log_.sync();
  }
  sync_failed_ = false;
  ever_flushed_ = true;
  lock.lock();
  for (const Space& space : freed) {
    reusable_.add(space);
    freed_bytes_ -= space.length.bytes();
  }
}

// Whether the log has many more entries than it needs. One entry for each page of data counts as needed, so a
// disk that is only being filled is never compacted.
bool Upper::log_is_long() const {
  const uint64_t useful =
      extents_.size() + live_bytes_ / kPageBytes + log_.header().virtual_size_bytes / kMaxEntryLength.bytes();
  return log_.entry_count() > 2 * useful + kSpareEntries;
}

bool Upper::needs_compaction() const {
  const std::scoped_lock lock(write_mutex_);
  return freed_bytes_ > max_idle_bytes() || log_is_long();
}

void Upper::compact() {
  flush();
  const std::scoped_lock flushing(flush_mutex_);
  const std::scoped_lock lock(write_mutex_);
  if (!log_is_long()) return;
  log_.replace(extents_.to_vector());
  // Later flushes sync only the new log, so they are worthless unless the rename that installed it is
  // durable.
  sync_failed_ = true;
  sync_path(Path(name_).parent_path());
  sync_failed_ = false;
}

void Upper::resize(uint64_t size_bytes) {
  const std::scoped_lock lock(write_mutex_);
  log_.set_virtual_size(size_bytes);
  write_header();
}

void Upper::reserve_seal() {
  const std::scoped_lock lock(write_mutex_);
  const uint64_t entries = extents_.size() + log_.header().virtual_size_bytes / kMaxEntryLength.bytes();
  const uint64_t length = entries * kEntryBytes + kPageBytes + kHeaderBytes;
  if (::fallocate(data_fd(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(data_end_.bytes()),
                  static_cast<off_t>(length)) != 0 &&
      errno != EOPNOTSUPP) {
    fail_errno("sealing {}", name_);
  }
}

Layer Upper::seal() {
  const std::scoped_lock flushing(flush_mutex_);
  const std::scoped_lock lock(write_mutex_);
  if (sync_failed_) write_again(name_);
  const std::vector<std::byte> seal = encode_seal(extents_.to_vector(), data_end_, log_.header());
  pwrite_all(data_fd(), seal, data_end_.bytes(), name_);
  // This drops the space that reserve_seal did not need, and whatever a failed write left further on.
  if (::ftruncate(data_fd(), static_cast<off_t>(data_end_.bytes() + seal.size())) != 0) {
    fail_errno("sealing {}", name_);
  }
  log_.mark_sealed();
  return Layer::open(std::make_shared<FileSource>(Path(name_)));
}

size_t Upper::extent_count() const {
  const std::shared_lock lock(extents_mutex_);
  return extents_.size();
}

}  // namespace aenv::layer
