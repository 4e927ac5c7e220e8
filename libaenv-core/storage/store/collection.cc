#include "storage/store/collection.h"

#include <algorithm>

#include "base/text.h"
#include "storage/store/copy_cache.h"
#include "storage/store/debris.h"
#include "storage/store/verification.h"
#include "storage/store/workspace.h"

namespace aenv::store {
namespace {

using Holder = Inventory::Holder;

constexpr std::chrono::hours kGrace{1};
constexpr std::chrono::weeks kGraceIfMadeByHand{2};

// Whether a record is a snapshot or a recovered disk that no pull or build would bring back. If the record
// cannot be read, this returns true.
bool is_made_by_hand(const Store& store, const RecordId& id, const std::set<Digest>& built) try {
  const auto record = find_record(store, id);
  if (!record || !record->origin.source.empty() || built.contains(id)) return false;
  // A temporary snapshot that a server took only in order to fork is not made by hand. Its `vm` field has
  // more than a VM's hexadecimal ID.
  if (record->guest && !is_lower_hex(record->guest->vm)) return false;
  return !path_exists(store.derived_from(id) / "steps.json");
} catch (const Error&) {
  return true;
}

class Planner {
 public:
  Planner(const Store& store, Inventory& inventory, const CollectionPolicy& policy)
      : store_(store),
        inventory_(inventory),
        policy_(policy),
        idle_since_(WallClock::now() - policy.older_than.value_or(kGrace)),
        plan_{.remaining_bytes = measure(store, inventory).total_bytes(), .illegible = inventory.illegible},
        names_(list_names(store, &plan_.damaged_names)) {}

  Collection run() {
    // A layer that nothing lists may be from a pull that was cut short and will be tried again.
    for (const Inventory::Layer& layer : inventory_.layers) {
      if (layer.holders == 0 && layer.added <= idle_since_)
        add(Collected::Kind::kLayer, layer.digest, layer.bytes);
    }
    // A cached copy is quickly made again, so under a size limit it goes first, however recent it is.
    for (const CachedCopy& copy : list_cached_copies(store_)) {
      if (policy_.max_size_bytes ? !fits() : copy.last_used <= idle_since_)
        add(Collected::Kind::kCopy, copy.key, copy.bytes);
    }
    const std::vector<const Holder*> idle = idle_records();
    for (const Holder* record : idle) {
      if (fits() || is_spared(*record)) continue;
      const bool is_image = record->kind == Holder::Kind::kImage;
      add(is_image ? Collected::Kind::kImage : Collected::Kind::kSnapshot, record->record_id(),
          record->own.bytes + record->derived.bytes);
      release(record->own);
      release(record->derived);
    }
    for (const Holder* record : idle) {
      if (!policy_.max_size_bytes || fits() || !is_spared(*record) ||
          record->derived.bytes + record->derived.layers.size() == 0)
        continue;
      add(Collected::Kind::kDerived, record->record_id(), record->derived.bytes);
      release(record->derived);
    }
    return std::move(plan_);
  }

 private:
  [[nodiscard]] bool fits() const {
    return policy_.max_size_bytes && plan_.remaining_bytes <= *policy_.max_size_bytes;
  }
  bool is_spared(const Holder& record) {
    if (names_.contains(record.record_id()) || !plan_.damaged_names.empty()) return true;
    if (policy_.older_than || record.last_used <= idle_since_ + kGrace - kGraceIfMadeByHand) return false;
    if (!built_) built_ = find_build_results(store_);
    return is_made_by_hand(store_, record.record_id(), *built_);
  }

  [[nodiscard]] std::vector<const Holder*> idle_records() const {
    std::vector<const Holder*> idle;
    for (const Holder& holder : inventory_.holders) {
      if (holder.is_record() && holder.last_used <= idle_since_ &&
          !inventory_.pinned.contains(holder.record_id())) {
        idle.push_back(&holder);
      }
    }
    std::ranges::stable_sort(idle, {}, &Holder::last_used);
    return idle;
  }

  void add(Collected::Kind kind, const Digest& id, uint64_t bytes) {
    if (kind == Collected::Kind::kLayer && !plan_.illegible.empty()) return;
    plan_.removed.push_back({kind, id, bytes});
    plan_.freed_bytes += bytes;
    plan_.remaining_bytes -= std::min(bytes, plan_.remaining_bytes);
  }

  void release(const Inventory::Holding& holding) {
    for (const uint32_t position : inventory_.release(holding)) {
      add(Collected::Kind::kLayer, inventory_.layers[position].digest, inventory_.layers[position].bytes);
    }
  }

  const Store& store_;
  Inventory& inventory_;
  const CollectionPolicy& policy_;
  WallClock::time_point idle_since_;
  Collection plan_;
  NamesByRecord names_;
  std::optional<std::set<Digest>> built_;
};

void remove_records(const Store& store, const Collection& plan) {
  // A killed command may have removed a name without syncing. A power cut must not bring that name back after
  // its record is gone.
  sync_path(store.names());
  for (const Collected& item : plan.removed) {
    if (item.kind == Collected::Kind::kCopy) remove_cached_copy(store, item.id);
    if (item.kind == Collected::Kind::kLayer || item.kind == Collected::Kind::kCopy) continue;
    remove_tree(store.derived_from(item.id));
    if (item.kind == Collected::Kind::kDerived) continue;
    remove_tree((item.kind == Collected::Kind::kImage ? store.images() : store.snapshots()) /
                record_file_name(item.id));
  }
}

// Freeing a large file is slow, and happens when its last descriptor is closed. So this returns descriptors
// of the large layers, which the caller closes after releasing the collection lock.
std::vector<UniqueFd> remove_layers(const Store& store, const Collection& plan) {
  constexpr size_t kMaxHeldOpen = 256;
  std::vector<UniqueFd> held;
  for (const Collected& item : plan.removed) {
    if (item.kind != Collected::Kind::kLayer) continue;
    const Path path = store.layer_path(item.id);
    if (item.bytes > 16 * kMiB && held.size() < kMaxHeldOpen) held.push_back(open_if_exists(path, O_RDONLY));
    remove_tree(path);
  }
  return held;
}

}  // namespace

Collection collect(const Store& store, const CollectionPolicy& policy) {
  if (!policy.dry_run) remove_abandoned_workspaces(store);
  std::vector<UniqueFd> removed_layers;
  const FileLock lock = store.lock_collection(policy.dry_run ? LockMode::kShared : LockMode::kExclusive);
  Inventory inventory = Inventory::take(store);
  Collection plan = Planner(store, inventory, policy).run();
  if (policy.dry_run) return plan;
  remove_records(store, plan);
  sync_holders(store);
  removed_layers = remove_layers(store, plan);
  for (const Path& path : find_debris(store, inventory)) remove_tree(path);
  for (const Path& path : find_stale_notes(store)) remove_tree(path);
  return plan;
}

}  // namespace aenv::store
