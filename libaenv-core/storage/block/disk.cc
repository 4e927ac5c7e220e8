#include "storage/block/disk.h"

#include "base/error.h"

namespace aenv::block {
namespace {

using layer::ByteRange;
using layer::ByteRun;
using layer::kPageBytes;
using layer::kSectorBytes;
using layer::Sector;

// An upper with more extents than this is changed only in whole pages. Its index then grows by at most one
// extent for each page of the disk, whereas writes of single sectors could add eight extents for each page.
constexpr size_t kMaxFineExtents = 32768;
constexpr std::chrono::seconds kLogInterval{1};

void add(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

// Splits a range into runs according to which part of the stack supplies them, and calls `visit(run, owner)`
// for each run in order. `top` and `below` are the uppers above the sealed layers, and either may be null.
// `owner` is the upper that supplies the run, or null if no upper does.
template <typename Visit>
void for_each_visible(const layer::Upper* top, const layer::Upper* below, const layer::Stack& sealed,
                      ByteRange range, const Visit& visit) {
  if (top == nullptr) {
    return for_each_run(sealed.index(), range.offset_bytes, range.length_bytes,
                        [&](const ByteRun& run) { visit(run, top); });
  }
  for_each_run(*top, range.offset_bytes, range.length_bytes, [&](const ByteRun& run) {
    if (run.extent != nullptr) return visit(run, top);
    for_each_visible(below, nullptr, sealed, {run.offset_bytes, run.length_bytes}, visit);
  });
}

// A range split into a partial unit at its head, whole units, and a partial unit at its tail. The unit, a
// sector or a page, is the smallest that may be changed in this upper.
struct Split {
  uint64_t unit_bytes;
  uint64_t head_bytes;
  uint64_t middle_bytes;
  uint64_t tail_bytes;

  Split(const layer::Upper& upper, ByteRange range)
      : unit_bytes(upper.extent_count() > kMaxFineExtents ? kPageBytes : kSectorBytes),
        head_bytes(
            std::min(range.length_bytes, round_up(range.offset_bytes, unit_bytes) - range.offset_bytes)),
        middle_bytes((range.length_bytes - head_bytes) / unit_bytes * unit_bytes),
        tail_bytes(range.length_bytes - head_bytes - middle_bytes) {}
};

// Splits a range at the upper's extents, and returns the total length of the runs for which `counts` is true.
template <typename Counts>
uint64_t count_bytes(const layer::Upper& upper, ByteRange range, Counts&& counts) {
  uint64_t total = 0;
  for_each_run(upper, range.offset_bytes, range.length_bytes,
               [&](const ByteRun& run) { total += counts(run) ? run.length_bytes : 0; });
  return total;
}

}  // namespace

Disk::Disk(std::shared_ptr<const layer::Stack> layers, Progress& log)
    : writable_(false), size_bytes_(layers->size_bytes()), log_(log) {
  set_view({.sealed = std::move(layers)});
}

Disk::Disk(std::unique_ptr<UpperFolder> folder, UpperFolder::Contents contents, Progress& log,
           DiskReserve reserve)
    : writable_(true),
      size_bytes_(folder->size_bytes()),
      log_(log),
      growth_(reserve),
      folder_(std::move(folder)) {
  set_view({.sealed = std::move(contents.sealed), .upper = std::move(contents.upper)});
}

std::shared_ptr<const Disk::View> Disk::view() const {
  const std::scoped_lock lock(view_mutex_);
  if (!view_) fail(ErrorCode::kNotFound, "the export has been removed");
  return view_;
}

void Disk::set_view(View view) {
  auto next = std::make_shared<const View>(std::move(view));
  const std::scoped_lock lock(view_mutex_);
  view_.swap(next);
}

void Disk::check_writable() const {
  if (!writable_) throw Error(ErrorCode::kUsage, "the export is read-only; add it with --rw", EPERM);
}

Disk::Pin Disk::locate(uint64_t offset_bytes, MutableBytes buffer, std::vector<Segment>& segments) const {
  layer::check_range(offset_bytes, buffer.size(), size_bytes_);
  std::shared_ptr<const View> pinned = view();
  segments.clear();
  const auto place = [&](const ByteRun& run, const layer::Upper* owner) {
    const MutableBytes part = buffer.subspan(run.offset_bytes - offset_bytes, run.length_bytes);
    if (!run.has_data()) {
      std::memset(part.data(), 0, part.size());
    } else if (owner != nullptr) {
      segments.push_back({owner->data_fd(), nullptr, run.file_offset_bytes(), part, &owner->name()});
    } else {
      const layer::ByteSource& source = pinned->sealed->layers()[run.extent->layer].source();
      const auto file = source.local_file().value_or(layer::ByteSource::LocalFile{-1, 0});
      segments.push_back(
          {file.fd, &source, file.offset_bytes + run.file_offset_bytes(), part, &source.name()});
    }
  };
  for_each_visible(pinned->upper.get(), pinned->frozen.get(), *pinned->sealed, {offset_bytes, buffer.size()},
                   place);
  return pinned;
}

void Disk::read(uint64_t offset_bytes, MutableBytes buffer) const {
  std::vector<Segment> segments;
  const Pin pin = locate(offset_bytes, buffer, segments);
  for (const Segment& segment : segments) {
    if (segment.fd >= 0) {
      pread_exact(segment.fd, segment.into, segment.offset_bytes, *segment.name);
    } else {
      const cache::OutageRetrier::Scope scope(outage_retrier_);
      segment.source->read(segment.offset_bytes, segment.into);
    }
  }
}

Disk::Change Disk::begin_change() {
  Change change{std::unique_lock(write_mutex_), view()};
  if (!change.view->upper->needs_compaction()) return change;
  change.lock.unlock();
  const std::shared_lock open(folder_mutex_);
  change.lock.lock();
  change.view = view();
  flush_below(*change.view);
  change.view->upper->compact();
  return change;
}

void Disk::take_space(const layer::Upper& upper, uint64_t growth_bytes) {
  growth_.take(upper.data_bytes(), growth_bytes, [&] { return DiskSpace::of(upper.data_fd()); });
}

void Disk::write_sectors(layer::Upper& upper, uint64_t offset_bytes, ByteView sectors) {
  if (sectors.empty()) return;
  const ByteRange range{offset_bytes, sectors.size()};
  const uint64_t new_bytes = count_bytes(upper, range, [](const ByteRun& run) { return !run.has_data(); });
  take_space(upper, round_up(new_bytes, kPageBytes));
  if (written_since_trim_began_) {
    const Sector from = Sector::floor(offset_bytes / kPageBytes * kPageBytes);
    const Sector to = Sector::floor(round_up(range.end_bytes(), kPageBytes));
    written_since_trim_began_->insert({.offset = from, .length = to - from, .zeroed = true});
  }
  upper.write(Sector::floor(offset_bytes), sectors);
}

// Changes part of one sector or page by writing all of it.
void Disk::patch(layer::Upper& upper, uint64_t unit_bytes, uint64_t offset_bytes, ByteView data) {
  if (data.empty()) return;
  std::array<std::byte, kPageBytes> page;
  const uint64_t start_bytes = offset_bytes / unit_bytes * unit_bytes;
  const MutableBytes unit = MutableBytes(page).first(std::min(unit_bytes, size_bytes_ - start_bytes));
  read(start_bytes, unit);
  std::memcpy(&unit[offset_bytes - start_bytes], data.data(), data.size());
  write_sectors(upper, start_bytes, unit);
}

void Disk::write(uint64_t offset_bytes, ByteView data) {
  check_writable();
  layer::check_range(offset_bytes, data.size(), size_bytes_);
  const Change change = begin_change();
  layer::Upper& upper = *change.view->upper;
  const Split split(upper, {offset_bytes, data.size()});
  patch(upper, split.unit_bytes, offset_bytes, data.first(split.head_bytes));
  write_sectors(upper, offset_bytes + split.head_bytes, data.subspan(split.head_bytes, split.middle_bytes));
  patch(upper, split.unit_bytes, offset_bytes + data.size() - split.tail_bytes, data.last(split.tail_bytes));
  add(counters_.writes, 1);
  add(counters_.written_bytes, data.size());
}

void Disk::zero_range(layer::Upper& upper, ByteRange range) {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  const Split split(upper, range);
  patch(upper, split.unit_bytes, range.offset_bytes, ByteView(kZeros).first(split.head_bytes));
  growth_.give_back(
      upper.zero(Sector::floor(range.offset_bytes + split.head_bytes), Sector::floor(split.middle_bytes)));
  patch(upper, split.unit_bytes, range.end_bytes() - split.tail_bytes,
        ByteView(kZeros).first(split.tail_bytes));
}

void Disk::zero(uint64_t offset_bytes, uint64_t length_bytes) {
  check_writable();
  layer::check_range(offset_bytes, length_bytes, size_bytes_);
  const ByteRange range{offset_bytes, length_bytes};
  const Change change = begin_change();
  layer::Upper& upper = *change.view->upper;
  // A discard that frees no data still takes space in the index.
  if (count_bytes(upper, range, [](const ByteRun& run) { return run.has_data(); }) == 0)
    take_space(upper, (length_bytes / layer::kMaxEntryLength.bytes() + 1) * layer::kEntryBytes);
  zero_range(upper, range);
  add(counters_.discards, 1);
}

// Syncs what lies below the upper, oldest first, so that no upper or layer survives a power cut without the
// layers below it. The caller holds `folder_mutex_`.
void Disk::flush_below(const View& now) {
  folder_->sync();
  if (now.frozen) now.frozen->flush();
}

void Disk::flush() {
  if (!writable_) return;
  const std::shared_lock open(folder_mutex_);
  const std::shared_ptr<const View> now = view();
  flush_below(*now);
  now->upper->flush();
  add(counters_.flushes, 1);
}

void Disk::begin_trim() {
  check_writable();
  const std::scoped_lock lock(write_mutex_);
  written_since_trim_began_.emplace();
}

// The parts of a range that hold data, and have not been written since the trim began. The caller holds
// `write_mutex_`.
std::vector<ByteRange> Disk::trimmable(const View& now, ByteRange unused) const {
  if (!written_since_trim_began_) fail(ErrorCode::kRetry, "the trim was cut short by a restart or a restack");
  layer::check_range(unused.offset_bytes, unused.length_bytes, size_bytes_);
  std::vector<ByteRange> parts;
  const auto note = [&](const ByteRun& run, const layer::Upper* /*owner*/) {
    if (run.has_data()) parts.push_back({run.offset_bytes, run.length_bytes});
  };
  for_each_run(*written_since_trim_began_, unused.offset_bytes, unused.length_bytes, [&](const ByteRun& run) {
    if (run.extent != nullptr) return;
    for_each_visible(now.upper.get(), now.frozen.get(), *now.sealed, {run.offset_bytes, run.length_bytes},
                     note);
  });
  return layer::coalesce(std::move(parts));
}

bool Disk::needs_trim(const std::vector<ByteRange>& unused) {
  return std::ranges::any_of(unused, [this](ByteRange range) {
    const std::scoped_lock lock(write_mutex_);
    return !trimmable(*view(), range).empty();
  });
}

void Disk::trim(const std::vector<ByteRange>& unused) {
  check_writable();
  for (const ByteRange& range : unused) {
    const Change change = begin_change();
    for (const ByteRange& part : trimmable(*change.view, range)) zero_range(*change.view->upper, part);
  }
}

bool Disk::restack(const Path& destination, const std::function<void(bool)>& on_cut) {
  check_writable();
  const std::scoped_lock restacking(restack_mutex_);
  if (view()->frozen) seal_frozen();
  const bool has_layer = folder_->is_last_cut(destination) || cut(destination);
  on_cut(has_layer);
  if (view()->frozen) seal_frozen();
  return has_layer;
}

bool Disk::cut(const Path& destination) {
  const std::scoped_lock lock(write_mutex_);
  const std::shared_ptr<const View> now = view();
  written_since_trim_began_.reset();
  if (now->upper->empty()) return false;
  if (now->sealed->layers().size() >= layer::kMaxLayers) {
    fail(ErrorCode::kFailed, "the export already has {} sealed layers, which is the limit; merge them",
         layer::kMaxLayers);
  }
  now->upper->reserve_seal();
  set_view({now->sealed, now->upper, folder_->cut(*now->upper, destination)});
  return true;
}

void Disk::seal_frozen() {
  const std::shared_ptr<const View> now = view();
  auto sealed = std::make_shared<const layer::Stack>(now->sealed->with(now->frozen->seal()));
  // Tell the folder before replacing the view. A flush that no longer finds the frozen upper in the view
  // relies on the folder to sync that file as a layer.
  folder_->note_sealed();
  set_view({.sealed = std::move(sealed), .upper = now->upper});
  workers_.run([self = shared_from_this()] {
    const std::shared_lock open(self->folder_mutex_);
    if (self->folder_) self->attempt([&] { self->folder_->sync(); });
  });
}

void Disk::rebase(const std::vector<Path>& paths, StackCache& stacks) {
  check_writable();
  std::shared_ptr<const layer::Stack> sealed = stacks.open(paths);
  const std::scoped_lock restacking(restack_mutex_);
  if (view()->frozen) seal_frozen();
  const std::shared_ptr<const View> now = view();
  if (sealed->size_bytes() != now->sealed->size_bytes()) {
    fail(ErrorCode::kUsage, "layers of a disk of {} bytes cannot replace those of one of {}",
         sealed->size_bytes(), now->sealed->size_bytes());
  }
  folder_->rebase(paths);
  set_view({.sealed = std::move(sealed), .upper = now->upper});
}

void Disk::resize(uint64_t size_bytes) {
  check_writable();
  const std::scoped_lock restacking(restack_mutex_);
  const std::shared_ptr<const View> now = view();
  check_new_size(size_bytes, size_bytes_);
  folder_->resize(size_bytes);
  now->upper->resize(size_bytes);
  size_bytes_ = size_bytes;
}

void Disk::close() {
  const std::scoped_lock restacking(restack_mutex_);
  const std::unique_lock closing(folder_mutex_);
  const std::scoped_lock writing(write_mutex_);
  std::shared_ptr<const View> last;
  const std::scoped_lock lock(view_mutex_);
  last.swap(view_);
  folder_.reset();
}

void Disk::drop_cached(uint64_t offset_bytes, uint64_t length_bytes) const {
  const std::shared_ptr<const View> now = view();
  for_each_run(now->sealed->index(), offset_bytes, length_bytes, [&](const ByteRun& run) {
    if (!run.has_data()) return;
    if (const auto file = now->sealed->layers()[run.extent->layer].source().local_file()) {
      ::posix_fadvise(file->fd, static_cast<off_t>(file->offset_bytes + run.file_offset_bytes()),
                      static_cast<off_t>(run.length_bytes), POSIX_FADV_DONTNEED);
    }
  });
}

void Disk::describe(ExportInfo& info) const {
  const std::shared_ptr<const View> now = view();
  info.size_bytes = size_bytes_;
  info.layer_count = now->sealed->layers().size();
  info.upper_bytes = now->upper ? now->upper->data_bytes() : 0;
  info.counters = {counters_.reads,    counters_.read_bytes, counters_.writes, counters_.written_bytes,
                   counters_.discards, counters_.flushes,    counters_.errors, counters_.zero_copy_reads};
}

std::vector<Path> Disk::layer_paths() const {
  const std::shared_lock open(folder_mutex_);
  return folder_ ? folder_->layer_paths() : std::vector<Path>();
}

void Disk::count_read(uint64_t length_bytes) {
  add(counters_.reads, 1);
  add(counters_.read_bytes, length_bytes);
}

void Disk::count_zero_copy_read(uint64_t length_bytes) {
  count_read(length_bytes);
  add(counters_.zero_copy_reads, 1);
}

// Whether a request failed only because the export is being removed, which is not worth logging.
bool Disk::is_caused_by_removal(const Error& error) const {
  if (error.code() == ErrorCode::kRetry) return outage_retrier_.stop_token().stop_requested();
  const std::scoped_lock lock(view_mutex_);
  return error.code() == ErrorCode::kNotFound && !view_;
}

int Disk::note_failure(const std::exception& error) noexcept {
  add(counters_.errors, 1);
  const auto* ours = dynamic_cast<const Error*>(&error);
  const int number = ours != nullptr ? ours->error_number() : 0;
  // An invalid request is reported to the client, and not logged.
  if (ours != nullptr && ours->code() == ErrorCode::kUsage && number != 0) return number;
  if (ours != nullptr && is_caused_by_removal(*ours)) return EIO;
  const std::scoped_lock lock(logged_mutex_);
  if (number != logged_error_ || Clock::now() >= logged_at_ + kLogInterval) {
    logged_error_ = number;
    logged_at_ = Clock::now();
    log_.warn(error.what());
  }
  return number == ENOSPC || number == EDQUOT || number == EFBIG ? ENOSPC : EIO;
}

}  // namespace aenv::block
