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
  bool stays = false;  // it keeps running when idle
};

void serialize(Codec& codec, DaemonInfo& info);

// Talks to the block daemon of a state directory, and starts it when there is work for it. A call is retried
// if the daemon dies or restarts meanwhile. Cheap to copy, and any thread may call.
//
// An `id` may also be the export's location, or a unique prefix of its ID.
class Client {
 public:
  explicit Client(store::Store store) : store_(std::move(store)) {}

  // Exports a stack. Read-only exports of the same files, by inode, are one export with a count of
  // references. A request with a holder syncs nothing, and repeating it changes nothing. A writable export
  // respects the caller's setting `disk-reserve`.
  ExportInfo add(const ExportRequest& request) const;
  // Drops all that a process holds. On return its uppers are closed, and their folders may be moved or
  // removed. They are not synced: `flush` first if they are to outlast a power cut. Starts no daemon.
  void release(const ProcessId& holder) const;
  // Drops one reference that has no holder. With `force`, ends the export whoever uses it.
  void remove(const std::string& id, bool force = false) const;

  // Starts no daemon.
  [[nodiscard]] std::vector<ExportInfo> list() const;
  [[nodiscard]] ExportInfo stat(const std::string& id) const;

  // Seals what was written since the last restack as the layer `destination`, a new name on the upper's
  // filesystem, and goes on with an empty upper above it. False, and no such file, if nothing was written.
  // Nothing is copied, and the sync happens afterwards. If a call fails and `destination` exists, the upper
  // has already been cut. Call again with the same name to complete the layer.
  bool restack(const std::string& id, const Path& destination) const;
  // `restack` in two steps. This returns once the upper is cut, in a time that does not depend on what was
  // written, so a guest may run again. `destination` is a complete layer only after PendingRestack::wait.
  [[nodiscard]] PendingRestack begin_restack(const std::string& id, const Path& destination) const;
  // Replaces all the sealed layers of a writable export with others that read the same. Syncs them.
  void rebase(const std::string& id, const std::vector<Path>& layers) const;
  // Grows a writable export.
  void resize(const std::string& id, uint64_t size_bytes) const;
  // Flushes the export, just as its user could.
  void flush(const std::string& id) const;

  // Discards unused blocks for a running guest that cannot send discards itself. Call `begin_trim`, then ask
  // the guest what is unused, then pass that to `trim`. Whatever has been written since `begin_trim` is left
  // alone, as it may be in use again. A restack or a restart of the daemon ends the trim, and the other two
  // calls then fail with kRetry.
  void begin_trim(const std::string& id) const;
  // Whether `trim` would change anything.
  [[nodiscard]] bool needs_trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const;
  void trim(const std::string& id, const std::vector<layer::ByteRange>& unused) const;

  // Watches for the failure of any export that a process holds. Call it after the last `add`.
  [[nodiscard]] Watch watch(const ProcessId& holder) const;

  // Empty if none is running.
  [[nodiscard]] std::optional<DaemonInfo> daemon() const;
  // Has the daemon replace itself with the installed program, without interrupting its exports. False if none
  // is running.
  bool restart() const;
  // Ends the daemon, if there is one, and waits for it. Refuses while exports have live holders, unless
  // forced.
  void stop(bool force = false) const;

 private:
  store::Store store_;
};

class PendingRestack {
 public:
  // Returns once the layer can be opened. False if nothing had been written, so that there is none.
  bool wait();

 private:
  friend class Client;
  PendingRestack(Client client, std::string id, Path destination, UniqueFd connection, bool has_layer);

  Client client_;
  std::string id_;
  Path destination_;
  UniqueFd connection_;  // empty once nothing more is to come
  bool has_layer_;
};

class Watch {
 public:
  // Polls readable when `failure` should be called, and may be another descriptor after that call.
  [[nodiscard]] int fd() const { return connection_.get(); }
  // Why one of the exports has failed permanently, or nullopt if all still work, as after a restart of the
  // daemon. Starts a daemon if there is none. Stop polling once there is a failure.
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
