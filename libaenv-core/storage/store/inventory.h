#pragma once

#include <chrono>
#include <set>

#include "storage/store/catalog.h"
#include "storage/store/mentions.h"

namespace aenv::store {

using WallClock = std::chrono::system_clock;

// What is in a state directory, and what keeps each layer there. Sizes count the blocks that are allocated on
// the host. An inventory is exact only while the collection lock is held exclusively.
struct Inventory {
  struct Layer {
    Digest digest;
    uint64_t bytes = 0;  // for a remote layer, this includes its cached blocks
    WallClock::time_point added;
    uint32_t holders = 0;  // how many holdings list this layer
  };

  // What a holder keeps on the disk: the size of its own files, and its layers as positions in `layers`.
  struct Holding {
    uint64_t bytes = 0;
    std::vector<uint32_t> layers;
  };

  struct Holder {
    enum class Kind { kImage, kSnapshot, kVm, kVolume, kWork, kSetAside };

    Kind kind;
    std::string id;
    Holding own;
    Holding derived;  // a record's cached boots, without the layers in `own`
    WallClock::time_point last_used;

    [[nodiscard]] bool is_record() const { return kind == Kind::kImage || kind == Kind::kSnapshot; }
    [[nodiscard]] RecordId record_id() const { return Digest::from_hex(id).value(); }
    [[nodiscard]] const char* kind_name() const;
  };

  std::vector<Layer> layers;  // sorted by digest
  std::vector<Holder> holders;
  uint64_t cached_block_bytes = 0;  // also included in the sizes in `layers`
  std::set<Digest> pinned;          // the layers and records that VMs, volumes and leases mention
  // Records that cannot be read, or are cut short. Each may need any layer.
  std::set<Path> illegible;

  // Scans the state directory. A file that gives an I/O error is listed in `illegible`, and also in
  // `unreadable`.
  static Inventory take(const Store& store, Unreadable* unreadable = nullptr);

  [[nodiscard]] std::optional<uint32_t> find_layer(const Digest& digest) const;
  // Decrements the holder count of each layer of a holding. Returns the positions of the layers that have no
  // holder left.
  std::vector<uint32_t> release(const Holding& holding);
};

struct Usage {
  uint64_t shared_layer_bytes = 0;     // layers with more than one holder
  uint64_t exclusive_layer_bytes = 0;  // layers with exactly one holder
  uint64_t unused_layer_bytes = 0;
  uint64_t record_bytes = 0;
  uint64_t vm_bytes = 0;
  uint64_t cache_bytes = 0;
  uint64_t kernel_bytes = 0;
  uint64_t other_bytes = 0;

  [[nodiscard]] uint64_t total_bytes() const;
};
Usage measure(const Store& store, const Inventory& inventory);

// What a holder shares with others, and what removing it would free.
struct Footprint {
  uint64_t shared_bytes = 0;
  uint64_t exclusive_bytes = 0;
};
Footprint footprint_of(const Inventory& inventory, const Inventory::Holder& holder);

// The files of the block cache, each with the layer that it is for.
std::vector<std::pair<Digest, Path>> list_cached_blocks(const Store& store);

// The disk space that a file or a tree takes. Files with a second hard link are left out: they are layers, or
// links to layers.
uint64_t disk_usage(const Path& path);
// When a file was last written, renamed or linked. Returns nullopt if the file is missing.
std::optional<WallClock::time_point> last_changed(const Path& path);

}  // namespace aenv::store
