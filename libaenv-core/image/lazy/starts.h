#pragma once

#include <list>
#include <set>

#include "image/lazy/control.h"
#include "image/lazy/options.h"
#include "image/lazy/trace.h"
#include "image/lazy/transfers.h"

namespace aenv::lazy {

// Queues the fetch of a blob's first chunk and its index, which are the parts that opening the layer reads.
void fetch_index_ahead(Transfers& transfers, const std::shared_ptr<Blob>& blob);

// Fetches what a trace lists, in its order, up to `limit_bytes`, and waits for it. `blobs` has an entry for
// each layer of the record, which is null for a local layer. Returns false if a fetch failed.
bool replay(Transfers& transfers, const std::vector<std::shared_ptr<Blob>>& blobs, const Trace& trace,
            uint64_t limit_bytes);

// Turns what readers report into traces. Thread-safe.
class Recorder {
 public:
  Recorder(store::Store store, Progress& log) : store_(std::move(store)), log_(log) {}

  // Registers a reader that has this layer open, until `remove_reader` is called. The reader is told over
  // `socket` when to report its reads.
  void add_reader(const Digest& layer, int socket);
  void remove_reader(int socket);
  void note(const Digest& layer, layer::ByteRange range);

  // Records until the deadline, or until all these layers have been closed. `blobs` has the same meaning as
  // in `replay`. If a recording of this record is already in progress, it continues and this call does
  // nothing.
  void begin(const store::RecordId& id, std::vector<std::shared_ptr<Blob>> blobs, Deadline deadline);
  void finish(const store::RecordId& id);
  void finish_overdue();
  void finish_all();
  [[nodiscard]] size_t recordings() const;

 private:
  struct Recording {
    store::RecordId id;
    std::vector<std::shared_ptr<Blob>> blobs;
    std::map<Digest, uint32_t> layers;
    uint64_t failures_before;
    Deadline deadline;
    Deadline abandoned = Deadline::never();
    Trace trace;
    std::set<std::pair<uint32_t, uint64_t>> pages_seen;
  };
  struct Reader {
    Digest layer;
    std::optional<bool> reporting;
  };

  void finish_if(const std::function<bool(const Recording&)>& done);
  // Tells readers whether to report their reads, and notes which recordings have no readers left.
  void update();

  const store::Store store_;
  Progress& log_;
  // Readers' threads add to recordings while the main thread finishes them. This also keeps `update` from
  // sending to a socket that its reader has closed.
  mutable std::mutex mutex_;
  std::list<Recording> recordings_;
  std::map<int, Reader> readers_;
};

}  // namespace aenv::lazy
