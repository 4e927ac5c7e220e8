#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "storage/block/record.h"
#include "storage/block/transports.h"
#include "storage/cache/source_access.h"

namespace aenv::block {

// The exports of one daemon, and the references to them. It is thread-safe. Exports are opened and closed
// outside the registry's lock, so a slow export delays no other. Methods that Client also has behave as
// client.h describes.
class Registry {
 public:
  Registry(Transports& transports, Progress& log);

  // Resumes the exports of the previous daemon. Call this once, before anything else.
  void recover();

  ExportInfo add(const ExportRequest& request, DiskReserve reserve, const cache::AccessLease& access);
  void release(const ProcessId& holder);
  void remove(const std::string& id, bool force);
  [[nodiscard]] std::vector<ExportInfo> list() const;
  [[nodiscard]] ExportInfo stat(const std::string& id) const;
  [[nodiscard]] std::shared_ptr<Disk> disk(const std::string& id) const;
  void rebase(const std::string& id, const std::vector<Path>& layers);
  void resize(const std::string& id, uint64_t size_bytes);
  // Returns the holder's exports. The registry keeps `connection` open, and closes it to tell the holder that
  // one of those exports has died or been removed.
  std::vector<ExportInfo> watch(const ProcessId& holder, UniqueFd connection,
                                const cache::AccessLease& access);

  // Closes every watch connection, so that each holder sends its watch request again.
  void alert_all_watchers();

  // Drops the references of dead holders, and removes memory exports that have stayed unused. Call this a few
  // times a second.
  void maintain();

  [[nodiscard]] bool empty() const;
  [[nodiscard]] std::vector<pid_t> live_holders() const;
  // Syncs and ends every export. Only exports with a private upper are kept for the next daemon.
  void close_all();

 private:
  struct Export {
    ExportRecord record;
    std::string key;                     // a request with the same key is served by this export
    std::shared_ptr<Disk> disk;          // null if the disk could not be opened
    std::mutex endpoint_mutex;           // keeps `retire` from destroying the endpoint during a resize
    std::unique_ptr<Endpoint> endpoint;  // null if the export is dead
    std::optional<Clock::time_point> unused_since;
    // The variables for reaching remote layers that were sent by callers who took a reference without a
    // holder.
    std::set<cache::AccessLease> access;
  };
  struct Holder {
    UniqueFd pidfd;
    UniqueFd watcher;
    cache::AccessLease access;
  };
  // Why an export ends. Its upper is synced first, unless the reason is kReleased.
  enum class Ending { kReleased, kRemoved, kStopped };
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] const DaemonFiles& files() const { return transports_.files(); }
  [[nodiscard]] std::shared_ptr<Export> find(const std::string& id) const;
  [[nodiscard]] static ExportInfo describe(const Export& item);
  [[nodiscard]] std::shared_ptr<Disk> open_disk(const ExportRecord& record, const std::vector<Path>& layers);
  std::shared_ptr<Export> create(const ExportRequest& request, DiskReserve reserve, const std::string& key);
  void recover(Export& item);
  void reopen(Export& item);

  void track(const ProcessId& holder);
  void keep_access(Export& item, const ExportRequest& request, const cache::AccessLease& access);
  void join(Export& item, const ExportRequest& request);
  void release(const ProcessId& holder, Lock& lock);
  void save_quietly(const Export& item) const;
  void alert_watchers(const Export& item);
  void retire(const std::shared_ptr<Export>& item, Lock& lock, Ending ending);

  Transports& transports_;
  Progress& log_;
  StackCache stacks_;

  // Keeps two requests from creating or retiring the same export. It guards the fields below, and each
  // Export's record. A request releases the mutex during slow work. Meanwhile it lists the export's key in
  // `busy_`, which makes other requests for that export wait on `settled_`.
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::map<std::string, std::shared_ptr<Export>> exports_;  // by ID
  std::map<std::string, Holder> holders_;                   // by ProcessId::to_string
  std::multiset<std::string> busy_;  // keys of exports being opened or closed, and holders being released
};

}  // namespace aenv::block
