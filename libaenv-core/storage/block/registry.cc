#include "storage/block/registry.h"
#include "base/parallel.h"
#include "base/random.h"

namespace aenv::block {
namespace {

constexpr size_t kIdDigits = 12;
constexpr size_t kMaxRecoveredAtOnce = 64;
// How long an export of memory outlives its last holder. This is long enough for a script's next start of the
// same snapshot to find the memory still cached.
constexpr std::chrono::seconds kMemoryLinger{5};

// The canonical path of a folder, without a trailing slash. The folder need not exist.
Path canonical_folder(const Path& path) {
  const Path canonical = std::filesystem::weakly_canonical(path);
  return canonical.has_filename() ? canonical : canonical.parent_path();
}

std::string key_of(const ExportInfo& info, const std::vector<Path>& layers) {
  if (info.upper_folder) return "upper " + canonical_folder(*info.upper_folder).native();
  return fmt::format("{} {} {}", to_string(info.transport), to_string(info.use), identity_of(layers));
}

void check_request(const ExportRequest& request) {
  const bool writable = request.upper_folder || request.private_upper;
  if (writable && request.use == Use::kMemory)
    fail(ErrorCode::kUsage, "an export of memory cannot be writable");
  if (!writable && request.layers.empty()) fail(ErrorCode::kUsage, "a read-only export needs a layer");
  if (!writable && request.size_bytes != 0)
    fail(ErrorCode::kUsage, "only a writable export can be given a size");
}

// Makes reads of remote layers wait out outages where a failed read would end a guest or could wreck a
// filesystem. Reads of read-only disks do not wait, since their readers can try again.
void wait_out_outages(Disk& disk, const ExportInfo& info) {
  if (info.upper_folder) disk.outage_retrier().wait_for_disk(*info.upper_folder);
  if (info.use == Use::kMemory) disk.outage_retrier().wait_for_memory();
}

// Runs an update of the records, and only logs its failure. A stale record costs little, since the next
// daemon checks every holder, and a full disk must not keep an export from being released.
void quietly(Progress& log, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    log.warn(error.what());
  }
}

// For as long as this object lives, it marks a key as busy and releases the registry's lock.
class Unlocked {
 public:
  Unlocked(std::unique_lock<std::mutex>& lock, std::multiset<std::string>& busy, const std::string& key,
           std::condition_variable& settled)
      : lock_(lock), busy_(busy), entry_(busy.insert(key)), settled_(settled) {
    lock_.unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    lock_.lock();
    busy_.erase(entry_);
    settled_.notify_all();
  }

 private:
  std::unique_lock<std::mutex>& lock_;
  std::multiset<std::string>& busy_;
  std::multiset<std::string>::iterator entry_;
  std::condition_variable& settled_;
};

}  // namespace

Registry::Registry(Transports& transports, Progress& log) : transports_(transports), log_(log) {}

std::shared_ptr<Disk> Registry::open_disk(const ExportRecord& record, const std::vector<Path>& layers) {
  const ExportInfo& info = record.info;
  if (!info.upper_folder) {
    std::shared_ptr<const layer::Stack> stack = stacks_.open(layers);
    if (stack->size_bytes() == 0) {
      fail(ErrorCode::kDamaged, "{}: no layer states the disk's size; add those below",
           layers.front().native());
    }
    return std::make_shared<Disk>(std::move(stack), log_);
  }
  auto folder = std::make_unique<UpperFolder>(canonical_folder(*info.upper_folder));
  UpperFolder::Contents contents = folder->open(layers, info.size_bytes, stacks_);
  return std::make_shared<Disk>(std::move(folder), std::move(contents), log_, record.reserve);
}

void Registry::recover() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(files().exports(), ignored)) {
    if (entry.path().filename().native().starts_with('.')) std::filesystem::remove_all(entry.path(), ignored);
  }
  for (ExportRecord& record : read_records(files())) {
    const bool ours = record.origin == transports_.origin();
    std::erase_if(record.holders, [&](const ProcessId& holder) { return !ours || !holder.alive(); });
    if (!record.referenced() || (!ours && !record.private_upper)) {
      quietly(log_, [&] { record.erase(files()); });
      continue;
    }
    const auto item = std::make_shared<Export>();
    item->record = std::move(record);
    for (const ProcessId& holder : item->record.holders) track(holder);
    exports_[item->record.info.id] = item;
  }
  // Recover the exports in parallel, since each may wait for the kernel or for a remote layer.
  std::vector<Export*> items;
  items.reserve(exports_.size());
  for (const auto& entry : exports_) items.push_back(entry.second.get());
  for_each_in_parallel(items.size(), kMaxRecoveredAtOnce,
                       [&](size_t i, const std::stop_token&) { recover(*items[i]); });
}

void Registry::recover(Export& item) {
  try {
    reopen(item);
  } catch (const std::exception& error) {
    item.record.info.state = ExportState::kDead;
    item.record.info.failure = error.what();
    log_.warn(fmt::format("export {} is dead: {}", item.record.info.id, error.what()));
  }
  // A record that could not be read is not overwritten, since a newer version may have written it.
  if (!item.record.origin.empty()) save_quietly(item);
}

void Registry::reopen(Export& item) {
  ExportRecord& record = item.record;
  ExportInfo& info = record.info;
  const std::vector<Path> layers = info.writable ? std::vector<Path>() : record.layer_links(files());
  item.key = key_of(info, layers);
  item.disk = open_disk(record, layers);
  wait_out_outages(*item.disk, info);
  if (info.state == ExportState::kLive && record.origin == transports_.origin()) {
    item.endpoint = transports_.resume(info, item.disk);
  }
  if (item.endpoint) return;
  // The old file or device could not be resumed. A holder still has it open and must learn of the loss, so
  // the export becomes dead instead of getting a new endpoint.
  if (!record.holders.empty()) {
    fail(ErrorCode::kFailed, "the daemon died, and its {} connection could not be kept",
         to_string(info.transport));
  }
  item.endpoint = transports_.serve(info, item.disk);
  record.origin = transports_.origin();
  info.state = ExportState::kLive;
  info.failure.clear();
}

std::shared_ptr<Registry::Export> Registry::create(const ExportRequest& request, DiskReserve reserve,
                                                   const std::string& key) {
  const auto item = std::make_shared<Export>();
  ExportRecord& record = item->record;
  record = {.info = {.id = random_hex(kIdDigits),
                     .transport = request.transport,
                     .use = request.use,
                     .writable = request.upper_folder || request.private_upper,
                     .size_bytes = request.size_bytes,
                     .upper_folder = request.upper_folder},
            .plain_references = request.holder ? 0U : 1U,
            .private_upper = request.private_upper,
            .origin = transports_.origin(),
            .reserve = reserve};
  if (request.holder) record.holders.push_back(*request.holder);
  if (request.private_upper) record.info.upper_folder = record.private_upper_folder(files());
  item->key = request.private_upper ? key_of(record.info, {}) : key;

  make_directories(record.folder(files()));
  ScopeExit undo([&] {
    item->endpoint.reset();
    if (item->disk) item->disk->close();
    record.erase(files());
  });
  item->disk = open_disk(record, request.layers);
  wait_out_outages(*item->disk, record.info);
  item->disk->describe(record.info);
  if (!record.info.writable) {
    const std::vector<Path> links = record.layer_links(files());
    for (size_t i = 0; i < links.size(); ++i) link_layer(request.layers[i], links[i]);
  }
  item->endpoint = transports_.serve(record.info, item->disk);
  record.save(files());
  undo.dismiss();
  return item;
}

ExportInfo Registry::add(const ExportRequest& request, DiskReserve reserve,
                         const cache::AccessLease& access) {
  check_request(request);
  const std::string key =
      request.private_upper
          ? random_hex(kIdDigits)
          : key_of({.transport = request.transport, .use = request.use, .upper_folder = request.upper_folder},
                   request.layers);
  Lock lock(mutex_);
  for (;;) {
    settled_.wait(lock, [&] { return !busy_.contains(key); });
    const auto found = std::find_if(exports_.begin(), exports_.end(), [&](const auto& entry) {
      const ExportInfo& info = entry.second->record.info;
      return entry.second->key == key && (info.writable || info.state == ExportState::kLive);
    });
    if (found == exports_.end()) break;
    const std::shared_ptr<Export> item = found->second;
    const std::vector<ProcessId>& holders = item->record.holders;
    if (item->record.info.writable && !holders.empty() && !holders.front().alive()) {
      release(ProcessId(holders.front()), lock);
      continue;
    }
    join(*item, request);
    keep_access(*item, request, access);
    return describe(*item);
  }

  std::shared_ptr<Export> item;
  {
    const Unlocked opening(lock, busy_, key, settled_);
    item = create(request, reserve, key);
  }
  exports_[item->record.info.id] = item;
  if (request.holder) track(*request.holder);
  keep_access(*item, request, access);
  return describe(*item);
}

void Registry::keep_access(Export& item, const ExportRequest& request, const cache::AccessLease& access) {
  if (request.holder) {
    holders_[request.holder->to_string()].access = access;
  } else {
    item.access.insert(access);
  }
}

// A holder that has already exited gets no pidfd, and the next call of `maintain` releases it.
void Registry::track(const ProcessId& holder) {
  Holder& tracked = holders_[holder.to_string()];
  if (!tracked.pidfd) tracked.pidfd = holder.open();
}

void Registry::join(Export& item, const ExportRequest& request) {
  ExportRecord changed = item.record;
  if (request.holder && changed.held_by(*request.holder)) return;
  if (changed.info.writable) {
    fail(ErrorCode::kFailed, "{} is in use by export {}", changed.info.upper_folder->native(),
         changed.info.id);
  }
  if (request.holder) {
    track(*request.holder);
    changed.holders.push_back(*request.holder);
  } else {
    ++changed.plain_references;
  }
  changed.save(files());
  item.record = std::move(changed);
  item.unused_since.reset();
}

void Registry::release(const ProcessId& holder) {
  Lock lock(mutex_);
  release(holder, lock);
}

void Registry::release(const ProcessId& holder, Lock& lock) {
  const std::string name = holder.to_string();
  settled_.wait(lock, [&] { return !busy_.contains(name); });
  const auto releasing = busy_.insert(name);
  const ScopeExit done([&] {
    busy_.erase(releasing);
    settled_.notify_all();
  });
  holders_.erase(name);
  for (;;) {
    const auto found = std::find_if(exports_.begin(), exports_.end(),
                                    [&](const auto& entry) { return entry.second->record.held_by(holder); });
    if (found == exports_.end()) return;
    const std::shared_ptr<Export> item = found->second;
    std::erase(item->record.holders, holder);
    if (!item->record.referenced() && (item->record.info.use != Use::kMemory || !item->endpoint)) {
      retire(item, lock, Ending::kReleased);
      continue;
    }
    if (!item->record.referenced()) item->unused_since = Clock::now();
    save_quietly(*item);
  }
}

void Registry::remove(const std::string& id, bool force) {
  Lock lock(mutex_);
  const std::shared_ptr<Export> item = find(id);
  ExportRecord& record = item->record;
  if (!force && record.plain_references == 0 && !record.holders.empty()) {
    fail(ErrorCode::kFailed, "{} is in use by process {}; remove its VM, or use --force", id,
         record.holders.front().pid);
  }
  if (record.plain_references > 0) --record.plain_references;
  if (record.referenced() && !force) return save_quietly(*item);
  retire(item, lock, Ending::kRemoved);
}

void Registry::save_quietly(const Export& item) const {
  quietly(log_, [&] { item.record.save(files()); });
}

void Registry::alert_watchers(const Export& item) {
  for (const ProcessId& holder : item.record.holders) {
    if (const auto found = holders_.find(holder.to_string()); found != holders_.end())
      found->second.watcher.reset();
  }
}

void Registry::alert_all_watchers() {
  const std::scoped_lock lock(mutex_);
  for (auto& entry : holders_) entry.second.watcher.reset();
}

void Registry::retire(const std::shared_ptr<Export>& item, Lock& lock, Ending ending) {
  if (exports_.erase(item->record.info.id) == 0) return;
  alert_watchers(*item);
  const ExportRecord record = item->record;
  const Unlocked closing(lock, busy_, item->key, settled_);
  const bool kept = record.private_upper && ending == Ending::kStopped;
  const bool discarded = record.private_upper && !kept;
  // Hide the record first, so that no record names a device that another export has since been given.
  if (!kept) record.hide(files());
  if (item->disk) item->disk->outage_retrier().give_up();
  {
    const std::scoped_lock withdrawing(item->endpoint_mutex);
    item->endpoint.reset();
  }
  if (item->disk) {
    if (ending != Ending::kReleased && !discarded) item->disk->attempt([&] { item->disk->flush(); });
    item->disk->close();
  }
  if (!kept) quietly(log_, [&] { record.erase(files()); });
}

std::shared_ptr<Registry::Export> Registry::find(const std::string& id) const {
  if (const auto exact = exports_.find(id); exact != exports_.end()) return exact->second;
  std::vector<const ExportInfo*> infos;
  infos.reserve(exports_.size());
  for (const auto& entry : exports_) infos.push_back(&entry.second->record.info);
  return exports_.at(infos[find_export(infos, id)]->id);
}

ExportInfo Registry::describe(const Export& item) {
  ExportInfo info = item.record.described();
  if (item.disk) item.disk->describe(info);
  return info;
}

std::vector<ExportInfo> Registry::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<ExportInfo> infos;
  infos.reserve(exports_.size());
  for (const auto& entry : exports_) infos.push_back(describe(*entry.second));
  return infos;
}

ExportInfo Registry::stat(const std::string& id) const {
  Lock lock(mutex_);
  const std::shared_ptr<Export> item = find(id);
  ExportInfo info = describe(*item);
  if (!info.writable) info.layers = item->record.layer_links(files());
  lock.unlock();
  if (info.writable && item->disk) info.layers = item->disk->layer_paths();
  return info;
}

std::shared_ptr<Disk> Registry::disk(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Export> item = find(id);
  if (!item->disk) fail(ErrorCode::kDamaged, "{} is dead: {}", id, item->record.info.failure);
  return item->disk;
}

void Registry::rebase(const std::string& id, const std::vector<Path>& layers) {
  disk(id)->rebase(layers, stacks_);
}

void Registry::resize(const std::string& id, uint64_t size_bytes) {
  Lock lock(mutex_);
  const std::shared_ptr<Export> item = find(id);
  const ExportInfo info = describe(*item);
  lock.unlock();
  const std::scoped_lock resizing(item->endpoint_mutex);
  if (!item->endpoint || info.state == ExportState::kDead)
    fail(ErrorCode::kFailed, "{} is dead: {}", id, info.failure);
  item->disk->check_writable();
  check_new_size(size_bytes, info.size_bytes);
  if (size_bytes > info.size_bytes)
    item->endpoint->resize(size_bytes, [&] { item->disk->resize(size_bytes); });
}

std::vector<ExportInfo> Registry::watch(const ProcessId& holder, UniqueFd connection,
                                        const cache::AccessLease& access) {
  const std::scoped_lock lock(mutex_);
  std::vector<ExportInfo> infos;
  for (const auto& entry : exports_) {
    if (entry.second->record.held_by(holder)) infos.push_back(entry.second->record.described());
  }
  track(holder);
  holders_[holder.to_string()].watcher = std::move(connection);
  holders_[holder.to_string()].access = access;
  return infos;
}

void Registry::maintain() {
  Lock lock(mutex_);
  std::vector<pollfd> pidfds;
  pidfds.reserve(holders_.size());
  for (const auto& entry : holders_) pidfds.push_back({entry.second.pidfd.get(), POLLIN, 0});
  poll_until(pidfds, Deadline::after({}));
  std::vector<std::string> gone;
  auto polled = pidfds.begin();
  for (const auto& entry : holders_) {
    if ((polled++)->revents != 0 || !entry.second.pidfd) gone.push_back(entry.first);
  }
  for (const std::string& holder : gone) release(ProcessId::parse(holder), lock);

  for (const auto& entry : std::map(exports_)) {
    Export& item = *entry.second;
    if (item.unused_since && Clock::now() - *item.unused_since > kMemoryLinger) {
      retire(entry.second, lock, Ending::kReleased);
    } else if (exports_.contains(entry.first) && item.record.info.state == ExportState::kLive &&
               item.endpoint->lost()) {
      item.record.info.state = ExportState::kDead;
      item.record.info.failure = "it was unmounted or deleted behind the daemon's back";
      save_quietly(item);
      alert_watchers(item);
    }
  }
}

bool Registry::empty() const {
  const std::scoped_lock lock(mutex_);
  return exports_.empty() && busy_.empty();
}

std::vector<pid_t> Registry::live_holders() const {
  const std::scoped_lock lock(mutex_);
  std::set<pid_t> pids;
  for (const auto& entry : exports_) {
    for (const ProcessId& holder : entry.second->record.holders) {
      if (holder.alive()) pids.insert(holder.pid);
    }
  }
  return {pids.begin(), pids.end()};
}

void Registry::close_all() {
  Lock lock(mutex_);
  settled_.wait(lock, [&] { return busy_.empty(); });
  while (!exports_.empty()) {
    const std::shared_ptr<Export> item = exports_.begin()->second;
    quietly(log_, [&] { retire(item, lock, Ending::kStopped); });
  }
}

}  // namespace aenv::block
