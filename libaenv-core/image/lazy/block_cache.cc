#include "image/lazy/block_cache.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"

namespace aenv::lazy {
namespace {

using cache::ChunkFile;
using cache::kChunkBytes;
using SystemClock = std::chrono::system_clock;

// The most disk space that one `put` may take: the chunk, a block of checksums, and the filesystem's own
// metadata blocks.
constexpr uint64_t kMaxBytesPerPut = 2 * kChunkBytes;
constexpr uint64_t kChunksPerEviction = kMiB / kChunkBytes;
constexpr std::chrono::minutes kSparedFor{1};
// How long a `put` waits for an eviction. An eviction may wait for a source that is down, and that must not
// delay reads from other sources.
constexpr Milliseconds kMaxEvictionWait{250};

uint64_t disk_bytes_of(const struct stat& status) { return static_cast<uint64_t>(status.st_blocks) * 512; }

}  // namespace

BlockCache::BlockCache(Path folder, uint64_t limit_bytes, MayEvict may_evict, DiskReserve reserve)
    : folder_(std::move(folder)),
      limit_bytes_(limit_bytes),
      may_evict_(std::move(may_evict)),
      reserve_(reserve) {
  for (const std::string& name : list_directory(folder_)) {
    struct stat status {};
    if (::lstat((folder_ / name).c_str(), &status) != 0) continue;
    const auto age =
        std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
    items_[name] = {disk_bytes_of(status), SystemClock::time_point(age)};
    disk_bytes_ += disk_bytes_of(status);
  }
}

uint64_t BlockCache::open_bytes() {
  const std::scoped_lock lock(mutex_);
  uint64_t total = 0;
  for (const auto& item : items_) total += item.second.entry != nullptr ? item.second.disk_bytes : 0;
  return total;
}

uint64_t BlockCache::disk_room_bytes() const try {
  // Measure the state directory, because the cache's folder is not created until the first chunk is stored.
  return reserve_.room_bytes(DiskSpace::of(folder_.parent_path().parent_path()));
} catch (const Error&) {
  return 0;
}

bool BlockCache::trim(uint64_t size_bytes) {
  std::unique_lock lock(mutex_);
  return make_room(lock, size_bytes, true) || std::all_of(items_.begin(), items_.end(), [](const auto& item) {
           return item.second.spared_until.passed();
         });
}

void BlockCache::measure(const std::string& name, int fd) {
  struct stat status {};
  uint64_t& known = items_.at(name).disk_bytes;
  disk_bytes_ -= known;
  known = ::fstat(fd, &status) == 0 ? disk_bytes_of(status) : 0;
  disk_bytes_ += known;
}

BlockCache::Items::iterator BlockCache::choose_victim() {
  const auto goes_before = [](const Item& one, const Item& other) {
    if ((one.entry == nullptr) != (other.entry == nullptr)) return one.entry == nullptr;
    return one.entry == nullptr ? one.last_used < other.last_used : one.disk_bytes > other.disk_bytes;
  };
  auto victim = items_.end();
  for (auto item = items_.begin(); item != items_.end(); ++item) {
    if (item->second.disk_bytes == 0 || !item->second.spared_until.passed()) continue;
    if (item->second.entry != nullptr && item->second.entry->is_minimal_) continue;
    if (victim == items_.end() || goes_before(item->second, victim->second)) victim = item;
  }
  return victim;
}

// The file is truncated first, since a reader that has it open would otherwise keep its space in use.
void BlockCache::remove(Items::iterator item) {
  const Path path = folder_ / item->first;
  const UniqueFd emptied(::open(path.c_str(), O_WRONLY | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
  disk_bytes_ -= std::exchange(item->second.disk_bytes, 0);
  if (item->second.entry == nullptr) items_.erase(item);
}

void BlockCache::ask_and_evict(const std::string& name) {
  const bool allowed = may_evict_(name);
  const std::scoped_lock lock(mutex_);
  asked_at_.reset();
  answered_.notify_all();
  const auto victim = items_.find(name);
  if (victim == items_.end()) return;
  if (!allowed) {
    victim->second.spared_until = Deadline::after(kSparedFor);
  } else if (victim->second.entry != nullptr) {
    victim->second.entry->evict_part();
  } else {
    remove(victim);
  }
}

bool BlockCache::make_room(std::unique_lock<std::mutex>& lock, uint64_t size_bytes, bool may_wait) {
  while (disk_bytes_ > size_bytes) {
    if (!asked_at_) {
      const auto victim = choose_victim();
      if (victim == items_.end()) return false;
      evictor_ = std::jthread([this, name = victim->first] { ask_and_evict(name); });
      asked_at_ = Clock::now();
    }
    if (may_wait) {
      answered_.wait(lock);
    } else if (const Clock::time_point limit = *asked_at_ + kMaxEvictionWait; Clock::now() < limit) {
      answered_.wait_until(lock, limit);
    } else {
      return false;
    }
  }
  return true;
}

BlockCache::Entry::Entry(BlockCache& cache, const cache::Stub& stub)
    : cache_(cache),
      name_(stub.cache_name()),
      blob_size_bytes_(stub.blob_size_bytes),
      index_chunk_(stub.index_offset_bytes / kChunkBytes) {
  const std::scoped_lock lock(cache_.mutex_);
  cache_.items_[name_].entry = this;
  open(0);
}

BlockCache::Entry::~Entry() {
  const std::scoped_lock lock(cache_.mutex_);
  ::futimens(file_->fd(), nullptr);
  Item& item = cache_.items_.at(name_);
  item.entry = nullptr;
  item.last_used = SystemClock::now();
  if (item.disk_bytes == 0) cache_.items_.erase(name_);
}

void BlockCache::Entry::open(int flags) {
  if ((flags & O_CREAT) != 0) {
    // Create only these two folders and not the state directory above them, which may have been removed on
    // purpose.
    ::mkdir(cache_.folder_.parent_path().c_str(), 0700);
    ::mkdir(cache_.folder_.c_str(), 0700);
  }
  UniqueFd fd(::open((cache_.folder_ / name_).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600));
  file_ = std::make_shared<const ChunkFile>(std::move(fd), blob_size_bytes_);
  cache_.measure(name_, file_->fd());
}

std::shared_ptr<const ChunkFile> BlockCache::Entry::file() {
  const std::scoped_lock lock(cache_.mutex_);
  if (file_->removed()) open(0);
  return file_;
}

bool BlockCache::Entry::put(uint64_t chunk, ByteView data, cache::Trust trust) {
  const bool disk_is_short = cache_.disk_room_bytes() < kMaxBytesPerPut;
  std::unique_lock lock(cache_.mutex_);
  // Once only the disk's reserve is free, the cache stops growing, and a new chunk takes the place of older
  // ones.
  const uint64_t limit_bytes =
      disk_is_short ? std::min(cache_.limit_bytes_, cache_.disk_bytes_) : cache_.limit_bytes_;
  if (limit_bytes < kMaxBytesPerPut || !cache_.make_room(lock, limit_bytes - kMaxBytesPerPut, false))
    return false;
  if (file_->removed()) open(O_CREAT);
  if (file_->verdict() == cache::Verdict::kBad) return false;
  is_minimal_ = false;
  const ScopeExit account([&] { cache_.measure(name_, file_->fd()); });
  try {
    file_->write(chunk, data, trust);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void BlockCache::Entry::erase(cache::ChunkRange chunks) {
  const std::scoped_lock lock(cache_.mutex_);
  if (file_->removed() || chunks.first == chunks.end) return;
  file_->erase(chunks);
  cache_.measure(name_, file_->fd());
}

void BlockCache::Entry::set_verdict(cache::Verdict verdict) {
  const std::scoped_lock lock(cache_.mutex_);
  if (verdict == cache::Verdict::kBad) {
    cache_.remove(cache_.items_.find(name_));
    open(O_CREAT);
    is_minimal_ = false;
  }
  file_->set_verdict(verdict);
  cache_.measure(name_, file_->fd());
}

void BlockCache::Entry::evict_part() {
  if (!file_->removed() && file_->verdict() != cache::Verdict::kBad) {
    std::vector<bool> evictable = file_->listed({0, index_chunk_});
    if (!evictable.empty()) evictable[0] = false;
    auto next = std::find(evictable.begin() + static_cast<ptrdiff_t>(next_to_evict_), evictable.end(), true);
    if (next == evictable.end()) next = std::find(evictable.begin(), evictable.end(), true);
    is_minimal_ = next == evictable.end();
    if (is_minimal_) return;
    const auto first = static_cast<uint64_t>(next - evictable.begin());
    next_to_evict_ = std::min(index_chunk_, first + kChunksPerEviction);
    try {
      if (file_->erase({first, next_to_evict_})) return cache_.measure(name_, file_->fd());
    } catch (const Error&) {
      // Fall back to removing the whole file, which needs neither hole punching nor free space.
    }
  }
  cache_.remove(cache_.items_.find(name_));
  open(0);
}

}  // namespace aenv::lazy
