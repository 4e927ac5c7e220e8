#include "storage/store/inventory.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/codec.h"
#include "base/error.h"
#include "storage/cache/chunk_file.h"
#include "storage/store/volume.h"
#include "storage/store/workspace.h"

namespace aenv::store {
namespace {

using Kind = Inventory::Holder::Kind;

std::optional<struct stat> status_of(const Path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0) return status;
  if (errno != ENOENT && errno != ENOTDIR) fail_errno("{}", path.native());
  return std::nullopt;
}

uint64_t bytes_of(const struct stat& status) { return static_cast<uint64_t>(status.st_blocks) * 512; }

WallClock::time_point time_of(const timespec& time) {
  return WallClock::from_time_t(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool is_json(std::string_view text) try {
  Document::parse(text, "a record");
  return true;
} catch (const Error&) {
  return false;
}

class Scan {
 public:
  Scan(const Store& store, Unreadable& unreadable) : store_(store), unreadable_(&unreadable) {}

  // An operation passes a layer from its lease to a VM or a record, and only then drops the lease. Reading
  // leases first, and then VMs and records, therefore cannot miss the layer.
  Inventory run() {
    add_layers();
    add_cached_blocks();
    for (const std::string& name : list_directory(store_.tmp()))
      add_pinning(Kind::kWork, store_.tmp() / name, kLeaseFile);
    for (const std::string& name : list_directory(store_.vms())) {
      if (!std::filesystem::is_symlink(store_.vms() / name))
        add_pinning(Kind::kVm, store_.vms() / name, "vm.json");
    }
    for (const std::string& name : list_directory(volumes_folder(store_)))
      add_pinning(Kind::kVolume, volumes_folder(store_) / name, kVolumeFile);
    if (path_exists(store_.damaged())) {
      inventory_.holders.push_back({.kind = Kind::kSetAside,
                                    .id = "damaged",
                                    .own = hold(mentions_in_folder(store_.damaged(), unreadable_))});
    }
    derived_ = list_directory(store_.derived());
    add_records(Kind::kImage, store_.images());
    add_records(Kind::kSnapshot, store_.snapshots());
    for (const auto& [file, message] : *unreadable_) inventory_.illegible.insert(file);
    return std::move(inventory_);
  }

 private:
  void add_layers() {
    for (const std::string& name : list_directory(store_.layers())) {
      const auto digest = Digest::from_hex(name);
      if (const auto status = digest ? status_of(store_.layers() / name) : std::nullopt) {
        inventory_.layers.push_back({*digest, bytes_of(*status), time_of(status->st_ctim)});
      }
    }
  }

  void add_cached_blocks() {
    for (const auto& [digest, path] : list_cached_blocks(store_)) {
      const auto position = inventory_.find_layer(digest);
      if (!position) continue;
      const uint64_t bytes = disk_usage(path);
      inventory_.layers[*position].bytes += bytes;
      inventory_.cached_block_bytes += bytes;
    }
  }

  Inventory::Holding hold(const std::vector<Digest>& digests, const std::vector<uint32_t>& except = {}) {
    std::set<uint32_t> positions;
    for (const Digest& digest : digests) {
      const auto position = inventory_.find_layer(digest);
      if (position && !std::ranges::binary_search(except, *position)) positions.insert(*position);
    }
    for (const uint32_t position : positions) ++inventory_.layers[position].holders;
    return {.layers = {positions.begin(), positions.end()}};
  }

  std::vector<Digest> mentions_in_record(const Path& file) {
    const std::string text = text_of(file, unreadable_);
    // Parsing is slow, and an intact record nearly always ends like this.
    const bool looks_whole = text.ends_with("\n}\n") && text.find('\0') == std::string::npos;
    if (!looks_whole && !is_json(text) && path_exists(file)) inventory_.illegible.insert(file);
    return mentions_in_text(text);
  }

  void add_pinning(Kind kind, const Path& folder, std::string_view file) {
    // A running VM's record is not synced, so a power cut may empty it. Such a record is not treated as
    // illegible, which would stop gc. This is safe because the VM's upper folders have hard links to its
    // layers.
    const bool is_synced = kind == Kind::kVolume || (kind == Kind::kVm && !path_exists(folder / "live"));
    std::vector<Digest> digests =
        is_synced ? mentions_in_record(folder / file) : mentions_in(folder / file, unreadable_);
    if (kind == Kind::kVm)
      std::ranges::copy(mentions_in(folder / kVmOriginFile, unreadable_), std::back_inserter(digests));
    inventory_.pinned.insert(digests.begin(), digests.end());
    Inventory::Holder holder{
        .kind = kind, .id = folder.filename(), .own = hold(digests), .last_used = WallClock::now()};
    holder.own.bytes = disk_usage(folder);
    inventory_.holders.push_back(std::move(holder));
  }

  void add_records(Kind kind, const Path& folder) {
    for (const RecordId& id : list_ids(folder)) {
      const Path file = folder / record_file_name(id);
      const auto status = status_of(file);
      if (!status) continue;
      Inventory::Holder holder{.kind = kind,
                               .id = id.hex(),
                               .own = hold(mentions_in_record(file)),
                               .last_used = time_of(status->st_mtim)};
      holder.own.bytes = bytes_of(*status);
      if (std::ranges::binary_search(derived_, holder.id)) {
        holder.derived = hold(mentions_in_folder(store_.derived_from(id), unreadable_), holder.own.layers);
        holder.derived.bytes = disk_usage(store_.derived_from(id));
      }
      inventory_.holders.push_back(std::move(holder));
    }
  }

  const Store& store_;
  Unreadable* unreadable_;
  Inventory inventory_;
  std::vector<std::string> derived_;  // sorted
};

}  // namespace

const char* Inventory::Holder::kind_name() const {
  return std::array{"image", "snapshot", "vm", "volume", "work", "set-aside"}[static_cast<size_t>(kind)];
}

Inventory Inventory::take(const Store& store, Unreadable* unreadable) {
  Unreadable unwanted;
  return Scan(store, unreadable != nullptr ? *unreadable : unwanted).run();
}

std::optional<uint32_t> Inventory::find_layer(const Digest& digest) const {
  const auto found = std::ranges::lower_bound(layers, digest, {}, &Layer::digest);
  if (found == layers.end() || found->digest != digest) return std::nullopt;
  return static_cast<uint32_t>(found - layers.begin());
}

std::vector<uint32_t> Inventory::release(const Holding& holding) {
  std::vector<uint32_t> unused;
  for (const uint32_t position : holding.layers) {
    if (--layers[position].holders == 0) unused.push_back(position);
  }
  return unused;
}

uint64_t Usage::total_bytes() const {
  return shared_layer_bytes + exclusive_layer_bytes + unused_layer_bytes + record_bytes + vm_bytes +
         cache_bytes + kernel_bytes + other_bytes;
}

Usage measure(const Store& store, const Inventory& inventory) {
  Usage usage{.cache_bytes = disk_usage(store.cache()), .kernel_bytes = disk_usage(store.kernels())};
  usage.cache_bytes -= std::min(usage.cache_bytes, inventory.cached_block_bytes);
  for (const Inventory::Layer& layer : inventory.layers) {
    (layer.holders == 0   ? usage.unused_layer_bytes
     : layer.holders == 1 ? usage.exclusive_layer_bytes
                          : usage.shared_layer_bytes) += layer.bytes;
  }
  for (const Inventory::Holder& holder : inventory.holders) {
    if (holder.is_record()) usage.record_bytes += holder.own.bytes;
    if (holder.kind == Kind::kVm) usage.vm_bytes += holder.own.bytes;
  }
  const std::set counted{store.layers(), store.images(), store.snapshots(),
                         store.vms(),    store.cache(),  store.kernels()};
  for (const std::string& name : list_directory(store.root())) {
    if (!counted.contains(store.root() / name)) usage.other_bytes += disk_usage(store.root() / name);
  }
  return usage;
}

Footprint footprint_of(const Inventory& inventory, const Inventory::Holder& holder) {
  Footprint footprint;
  for (const Inventory::Holding* holding : {&holder.own, &holder.derived}) {
    footprint.exclusive_bytes += holding->bytes;
    for (const uint32_t position : holding->layers) {
      const Inventory::Layer& layer = inventory.layers[position];
      (layer.holders > 1 ? footprint.shared_bytes : footprint.exclusive_bytes) += layer.bytes;
    }
  }
  return footprint;
}

std::vector<std::pair<Digest, Path>> list_cached_blocks(const Store& store) {
  std::vector<std::pair<Digest, Path>> files;
  const Path folder = cache::blocks_folder(store.root());
  for (const std::string& name : list_directory(folder)) {
    if (const auto layer = Digest::from_hex(name.substr(0, name.find('.'))))
      files.emplace_back(*layer, folder / name);
  }
  return files;
}

uint64_t disk_usage(const Path& path) {
  const auto status = status_of(path);
  if (!status) return 0;
  if (!S_ISDIR(status->st_mode)) return status->st_nlink > 1 ? 0 : bytes_of(*status);
  uint64_t total = bytes_of(*status);
  for (const std::string& name : list_directory(path)) total += disk_usage(path / name);
  return total;
}

std::optional<WallClock::time_point> last_changed(const Path& path) {
  const auto status = status_of(path);
  return status ? std::optional(time_of(status->st_ctim)) : std::nullopt;
}

}  // namespace aenv::store
