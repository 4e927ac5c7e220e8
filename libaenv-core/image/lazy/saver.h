#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "image/lazy/dependence.h"
#include "image/lazy/leases.h"
#include "image/lazy/options.h"
#include "image/lazy/transfers.h"

namespace aenv::lazy {

// Makes what was saved here independent of remote sources. It leases the remote layers under saved items
// where their repository allows that, downloads them one by one, and then releases the leases. It works for
// as long as the note of storage/cache/saved_note.h exists, and finds its work in the records themselves, so
// a kill loses none of it. Thread-safe.
class Saver {
 public:
  Saver(const store::Store& store, Repositories& repositories, Transfers& transfers, const Options& options,
        Progress& log);

  // Tells the saver that an item with these layers has been saved. Returns once the layers are leased, or
  // leasing them has failed.
  void wake(const std::vector<Digest>& layers);
  // Whether the fetcher must keep running for the saver. After an hour without progress, the rest is left to
  // a later fetcher.
  [[nodiscard]] bool is_busy();
  [[nodiscard]] bool will_download(const Digest& layer);

 private:
  enum class Outcome {
    kIdle,      // the saver has nothing left that it could do
    kProgress,  // the saver should look for work again at once
    kStalled,   // the saver should look for work again later
  };

  void run(const std::stop_token& stop);
  Outcome work(const std::stop_token& stop);
  Outcome finish();
  [[nodiscard]] bool is_due(const NeededLayer& layer) const;
  void download(const NeededLayer& layer, const std::stop_token& stop);
  void discard_other_downloads(const std::vector<NeededLayer>& needed) const;

  const store::Store store_;
  Transfers& transfers_;
  const Options& options_;
  Progress& log_;
  Leases leases_;

  // Keeps a `wake` that arrives while the saver's thread is working from being lost. It guards the fields
  // below.
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool was_woken_ = false;
  bool has_work_;
  Clock::time_point last_progress_ = Clock::now();
  std::set<Digest> queued_;
  std::jthread thread_;
};

}  // namespace aenv::lazy
