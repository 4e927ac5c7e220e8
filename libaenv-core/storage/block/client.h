#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "storage/block/export.h"
#include "storage/block/host.h"
#include "storage/layer/byte_range.h"
#include "storage/store/store.h"

namespace aenv::block {

class PendingRestack;
class Watch;

struct DaemonInfo {
  pid_t pid = 0;
  pid_t keeper_pid = 0;
  bool io_uring = false;
  bool stays = false;  // the daemon keeps running when idle
};

void serialize(Codec& codec, DaemonInfo& info);

// Talks to the block daemon of a state directory, and starts the daemon when a call needs it. A call is
// retried if the daemon dies or restarts meanwhile. A Client is cheap to copy, and thread-safe.
//
// Wherever a method takes the `id` of an export, it also accepts the export's location or a unique prefix of
// the ID.
class Client {
 public:
  explicit Client(store::Store store) : store_(std::move(store)) {}

  // Exports a stack. Read-only requests for the same files, compared by inode, share one reference-counted
  // export. A request that names a holder, which is the process that owns the reference, syncs nothing and is
  // idempotent. A writable export respects the caller's setting `disk-reserve`.
  ExportInfo add(const ExportRequest& request) const;
  // Drops all of a process's references to exports. On return the process's uppers are closed, and their
  // folders may be moved or removed. The uppers are not synced, so call `flush` first if they must survive a
  // power cut. This never starts a daemon.
  void release(const ProcessId& holder) const;
  // Drops one reference that has no holder. With `force`, ends the export even if it is still in use.
  void remove(const std::string& id, bool force = false) const;

  // Lists the exports. If no daemon is running, this reads their records instead of starting a daemon.
  [[nodiscard]] std::vector<ExportInfo> list() const;
  [[nodiscard]] ExportInfo stat(const std::string& id) const;

  // Seals what was written since the last restack as the layer `destination`, a new name on the upper's
  // filesystem, and continues with an empty upper above that layer. If nothing was written, this returns
  // false and does not create `destination`. Nothing is copied, and the layer is synced later, in the
  // background. If a call fails and `destination` exists, the upper has already been cut. Call again with the
  // same name to complete the layer.
  bool restack(const std::string& id, const Path& destination) const;
  // The first of two steps that together do what `restack` does. This returns as soon as the upper is cut,
  // which takes the same time however much was written, and a stopped guest may then run again. `destination`
  // is a complete layer only after the second step, PendingRestack::wait.
  [[nodiscard]] PendingRestack begin_restack(const std::string& id, const Path& destination) const;
  // Replaces all the sealed layers of a writable export with `layers`, which must give the same disk
  // contents. This syncs the new layers.
  void rebase(const std::string& id, const std::vector<Path>& layers) const;
  // Grows a writable export.
  void resize(const std::string& id, uint64_t size_bytes) const;
  // Makes the export's completed writes durable, just as a flush request from a guest does.
  void flush(const std::string& id) const;

  // Discards unused blocks for a running guest that cannot send discards itself. Call `begin_trim`, then ask
  // the guest which ranges are unused, then pass those ranges to `trim`. Whatever has been written since
  // `begin_trim` is left alone, as it may be in use again. A restack or a restart of the daemon ends the
  // trim, and `needs_trim` and `trim` then fail with kRetry.
  void begin_trim(const std::string& id) const;
  // Whether `trim` would change anything.
  [[nodiscard]] bool needs_trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const;
  void trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const;

  // Watches for the failure of any export that a process holds. Call it after the last `add`.
  [[nodiscard]] Watch watch(const ProcessId& holder) const;

  // Describes the running daemon, or returns nullopt if no daemon is running.
  [[nodiscard]] std::optional<DaemonInfo> daemon() const;
  // Has the daemon replace itself with the installed program, without interrupting its exports. Returns false
  // if no daemon is running.
  bool restart() const;
  // Stops the daemon, if one is running, and waits for it to exit. Without `force`, this fails while a live
  // process holds an export.
  void stop(bool force = false) const;

 private:
  store::Store store_;
};

class PendingRestack {
 public:
  // Returns once the layer can be opened. Returns false if nothing had been written, in which case there is
  // no layer.
  bool wait();

 private:
  friend class Client;
  PendingRestack(Client client, std::string id, Path destination, UniqueFd connection, bool has_layer);

  Client client_;
  std::string id_;
  Path destination_;
  UniqueFd connection_;  // closed once the daemon has reported that the layer is complete
  bool has_layer_;
};

class Watch {
 public:
  // A descriptor that becomes readable when `failure` should be called. That call may replace the descriptor.
  [[nodiscard]] int fd() const { return connection_.get(); }
  // Returns why one of the holder's exports has failed permanently, or nullopt if they all still work, as
  // they do after a restart of the daemon. This starts a daemon if none is running. Stop polling once it has
  // returned a failure.
  std::optional<std::string> failure();

 private:
  friend class Client;
  Watch(store::Store store, ProcessId holder) : store_(std::move(store)), holder_(std::move(holder)) {}

  store::Store store_;
  ProcessId holder_;
  std::optional<std::vector<std::string>> ids_;  // the holder's exports at the last call of `failure`
  UniqueFd connection_;
};

}  // namespace aenv::block
