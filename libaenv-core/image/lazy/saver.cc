#include "image/lazy/saver.h"

#include <algorithm>

#include "base/stoppable_sleep.h"
#include "image/lazy/resumable_download.h"
#include "storage/cache/saved_note.h"
#include "storage/store/inventory.h"

namespace aenv::lazy {
namespace {

constexpr Milliseconds kFirstPause{500};
constexpr Milliseconds kMaxPause{30'000};
constexpr std::chrono::hours kMaxStall{1};
// While nothing can be downloaded, a fetcher that stays for other reasons still renews the leases.
constexpr std::chrono::hours kIdleInterval{1};
// A source that is down must not hold up the layers of other sources for long.
constexpr Milliseconds kMaxTimeout{10'000};
constexpr Milliseconds kSaverYieldTime{20};
constexpr std::chrono::seconds kMaxYieldTime{1};

}  // namespace

Saver::Saver(const store::Store& store, Repositories& repositories, Transfers& transfers,
             const Options& options, Progress& log)
    : store_(store),
      transfers_(transfers),
      options_(options),
      log_(log),
      leases_(store, repositories, log),
      has_work_(path_exists(cache::saved_note(store.root()))),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Saver::wake(const std::vector<Digest>& layers) {
  const ScopeExit notify([&] {
    const std::scoped_lock lock(mutex_);
    was_woken_ = has_work_ = true;
    last_progress_ = Clock::now();
    woken_.notify_all();
  });
  std::vector<cache::Stub> stubs;
  for (const Digest& layer : layers) {
    if (auto stub = cache::read_stub(store_.layer_path(layer))) stubs.push_back(std::move(*stub));
  }
  if (!stubs.empty()) leases_.add(stubs);
}

bool Saver::is_busy() {
  const std::scoped_lock lock(mutex_);
  return has_work_ && Clock::now() - last_progress_ < kMaxStall;
}

bool Saver::will_download(const Digest& layer) {
  const std::scoped_lock lock(mutex_);
  return queued_.contains(layer);
}

void Saver::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  // The first pause gives the caller that started this fetcher time to send its environment, which has the
  // logins and proxies for the sources.
  Milliseconds pause = has_work_ ? kFirstPause : kIdleInterval;
  for (Milliseconds backoff = kFirstPause;;) {
    const bool woken = woken_.wait_for(lock, stop, pause, [&] { return std::exchange(was_woken_, false); });
    if (stop.stop_requested()) return;
    lock.unlock();
    Outcome outcome = Outcome::kStalled;
    try {
      outcome = woken || path_exists(cache::saved_note(store_.root())) ? work(stop) : Outcome::kIdle;
    } catch (const std::exception& error) {
      log_.warn(fmt::format("looking for what was saved: {}", error.what()));
    }
    lock.lock();
    has_work_ = was_woken_ || outcome != Outcome::kIdle;
    backoff = outcome == Outcome::kStalled && !woken ? std::min(2 * backoff, kMaxPause) : kFirstPause;
    pause = outcome == Outcome::kIdle      ? kIdleInterval
            : outcome == Outcome::kStalled ? backoff
                                           : Milliseconds(0);
  }
}

Saver::Outcome Saver::work(const std::stop_token& stop) {
  std::vector<NeededLayer> needed;
  leases_.replace([&] {
    needed = find_needed_layers(store_);
    std::vector<cache::Stub> stubs;
    for (const NeededLayer& layer : needed) stubs.push_back(layer.stub);
    return stubs;
  });
  discard_other_downloads(needed);
  {
    const std::scoped_lock lock(mutex_);
    queued_.clear();
    for (const NeededLayer& layer : needed) queued_.insert(layer.stub.layer);
  }
  if (needed.empty()) return finish();
  if (options_.download_bytes_per_second == 0) return Outcome::kIdle;

  Outcome outcome = Outcome::kStalled;
  for (const NeededLayer& layer : needed) {
    try {
      if (stop.stop_requested() || !is_due(layer)) continue;
      download(layer, stop);
      outcome = Outcome::kProgress;
    } catch (const std::exception& error) {
      if (!stop.stop_requested())
        log_.warn(fmt::format("downloading layer {}: {}", layer.stub.layer.short_hex(), error.what()));
      // Let Completion fetch the layer instead: the cache may have room for it even if the store does not.
      const std::scoped_lock lock(mutex_);
      queued_.erase(layer.stub.layer);
    }
  }
  return outcome;
}

// Removes the saved note. A command that saves an item writes no note if one exists, so a concurrent command
// may have relied on the note that is removed here. This function therefore looks for needed layers once
// more, and restores the note if it finds any.
Saver::Outcome Saver::finish() {
  remove_tree(cache::saved_note(store_.root()));
  if (find_needed_layers(store_).empty()) return Outcome::kIdle;
  cache::write_saved_note(store_.root());
  return Outcome::kProgress;
}

// Whether to download a layer now. A layer from the cluster's repository waits for download-delay, because
// the cluster usually pushes the saved item a moment later, and then no download is needed.
bool Saver::is_due(const NeededLayer& layer) const {
  return !layer.is_from_cluster || std::ranges::any_of(layer.needed_by, [&](const SavedItem& item) {
    const auto changed = store::last_changed(item.file);
    return changed && store::WallClock::now() - *changed >= options_.download_delay;
  });
}

void Saver::download(const NeededLayer& layer, const std::stop_token& stop) {
  const uint64_t rate = options_.download_bytes_per_second;
  Clock::time_point step_began = Clock::now();
  const auto pace = [&](uint64_t fetched_bytes) {
    if (fetched_bytes > 0) {
      sleep_until(step_began + std::chrono::microseconds(fetched_bytes * 1'000'000 / rate), stop);
      // Reads have priority, but a read that waits for another source must not stop this download for ever.
      const Deadline deadline = Deadline::after(kMaxYieldTime);
      while (transfers_.counters().waiting_reads > 0 && !deadline.passed() &&
             sleep_until(Clock::now() + kSaverYieldTime, stop)) {
      }
      const std::scoped_lock lock(mutex_);
      step_began = last_progress_ = Clock::now();
    }
    if (stop.stop_requested()) fail(ErrorCode::kRetry, "the fetcher is stopping");
    if (std::ranges::none_of(layer.needed_by, path_exists, &SavedItem::file))
      fail(ErrorCode::kNotFound, "what needed it has been removed");
  };
  download_resumably(store_, transfers_, layer.stub,
                     {.urgency = Urgency::kAhead,
                      .step_bytes = step_bytes_at(rate),
                      .timeout = std::min(options_.fetch_timeout, kMaxTimeout),
                      .reserve = options_.reserve,
                      .on_progress = pace});
}

void Saver::discard_other_downloads(const std::vector<NeededLayer>& needed) const {
  std::set<std::string> kept;
  for (const NeededLayer& layer : needed) kept.insert(layer.stub.cache_name());
  for (const std::string& name : list_directory(downloads_folder(store_))) {
    const Path path = downloads_folder(store_) / name;
    if (kept.contains(name)) continue;
    // A download in progress holds its file's lock, which keeps the file from being removed under it.
    if (const auto unused = FileLock::try_acquire_existing(path, LockMode::kExclusive)) remove_tree(path);
  }
}

}  // namespace aenv::lazy
