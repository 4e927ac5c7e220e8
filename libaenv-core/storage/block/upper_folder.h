#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/lock.h"
#include "storage/block/layer_links.h"
#include "storage/layer/upper.h"

namespace aenv::block {

// Throws kUsage unless a writable disk may grow to `size_bytes`.
void check_new_size(uint64_t size_bytes, uint64_t present_bytes);

// A name in the folder that a caller may cut to. It follows its layer if a power cut has that copied.
constexpr const char* kPendingCut = ".cut";

// The files of one writable disk, as aenv-layer(5) describes them: links to the layers that it started from,
// and numbered generations, each an upper that a restack turns into a layer. Which files exist says how far
// each generation has got, so a restack has nothing to sync and nothing to rewrite.
//
// `sync` may run beside anything. The other changes are made by one thread at a time.
class UpperFolder {
 public:
  struct Contents {
    std::shared_ptr<const layer::Stack> sealed;
    std::shared_ptr<layer::Upper> upper;
  };

  // Makes the folder if need be, and locks it. One that is in use is an error.
  explicit UpperFolder(Path path);
  ~UpperFolder();

  // The layers that the disk in a folder started from. Empty if there is no disk.
  static std::optional<std::vector<Path>> base_layers(const Path& path);

  // The disk that is here, recovered; else a new one over `layers`, of at least `size_bytes`.
  Contents open(const std::vector<Path>& layers, uint64_t size_bytes, StackCache& stacks);

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  // The sealed layers, bottom first, by their present names.
  [[nodiscard]] std::vector<Path> layer_paths() const;
  // Whether `path` is a name for the newest generation that has been cut.
  [[nodiscard]] bool is_last_cut(const Path& path) const;

  // Gives the upper's data file the name `destination` and makes the next generation, or does neither.
  std::shared_ptr<layer::Upper> cut(const layer::Upper& upper, const Path& destination);
  // Notes that the generation before the newest now has its trailer.
  void note_sealed();
  // Durably puts `layers` in place of all the sealed ones.
  void rebase(const std::vector<Path>& layers);
  void resize(uint64_t size_bytes);
  // Makes durable all but the contents of uppers. Costs nothing when there is nothing new.
  void sync();

 private:
  struct Manifest {
    uint64_t size_bytes = 0;
    std::vector<std::string> layers;
    uint64_t first_generation = 0;
  };

  static std::optional<Manifest> read_manifest(const Path& path);
  void write_manifest(const Manifest& manifest, Durability durability);
  [[nodiscard]] Path file_of(uint64_t generation, std::string_view kind) const;
  [[nodiscard]] std::shared_ptr<layer::Upper> create_upper(uint64_t generation, layer::Uuid parent) const;
  std::vector<std::string> link_layers(const std::vector<Path>& layers);

  void create(const std::vector<Path>& layers, uint64_t size_bytes);
  void clear_unfinished();
  Contents recover(StackCache& stacks);
  layer::Layer recover_cut(uint64_t generation);
  void remove_strays();
  void sync_locked();

  const Path path_;
  std::optional<FileLock> lock_;
  uint64_t size_bytes_ = 0;

  mutable std::mutex sync_mutex_;
  Manifest manifest_;
  bool base_synced_ = false;
  bool sync_failed_ = false;     // for good
  uint64_t first_unsynced_ = 0;  // earlier generations are durable layers
  uint64_t first_unlisted_ = 0;  // the names of earlier generations are durable

  std::atomic<uint64_t> first_unsealed_ = 0;
  std::atomic<uint64_t> newest_ = 0;
};

}  // namespace aenv::block
