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

// A name in the upper's folder that a caller may use as the destination of a restack. If recovery from a
// power cut copies that layer, this name is linked to the copy.
constexpr const char* kPendingCut = ".cut";

// The contents of disk.json in an upper's folder.
struct DiskManifest {
  uint64_t size_bytes = 0;
  std::vector<std::string> layers;  // the names of the links to the base layers, bottom first
  uint64_t first_generation = 0;    // a rebase has replaced the generations before this one
};

// The files of one writable disk, as aenv-layer(5) describes them: links to the layers that it started from,
// and numbered generations, each an upper that a restack turns into a layer. Which files exist shows the
// state of each generation, so a restack has nothing to sync and nothing to rewrite:
//   writable  N.data and N.index, and no later generation.
//   cut       A later generation exists, and N.data has a second name. It is sealed in place soon after.
//   durable   N.data has been synced and renamed to N.layer, and N.index is no longer needed.
//
// `sync` may run at the same time as any other method. Only one thread at a time may make other changes.
class UpperFolder {
 public:
  struct Contents {
    std::shared_ptr<const layer::Stack> sealed;
    std::shared_ptr<layer::Upper> upper;
  };

  // Creates the folder if need be, and locks it. Throws if another export is using the folder.
  explicit UpperFolder(Path path);
  ~UpperFolder();

  // The layers that the disk in a folder started from. Returns nullopt if the folder holds no disk.
  static std::optional<std::vector<Path>> base_layers(const Path& path);

  // Recovers the disk that is in the folder. If there is none, creates one over `layers`, of at least
  // `size_bytes`.
  Contents open(const std::vector<Path>& layers, uint64_t size_bytes, StackCache& stacks);

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  // The sealed layers, bottom first, by their present names.
  [[nodiscard]] std::vector<Path> layer_paths() const;
  // Whether `path` is a name for the newest generation that has been cut.
  [[nodiscard]] bool is_last_cut(const Path& path) const;

  // Gives the upper's data file the name `destination` and makes the next generation, or does neither.
  std::shared_ptr<layer::Upper> cut(const layer::Upper& upper, const Path& destination);
  // Notes that the generation before the newest has been sealed.
  void note_sealed();
  // Durably replaces all the sealed layers with `layers`.
  void rebase(const std::vector<Path>& layers);
  void resize(uint64_t size_bytes);
  // Makes everything durable except the contents of unsealed uppers. This does no I/O if nothing has changed
  // since the last call.
  void sync();

 private:
  static std::optional<DiskManifest> read_manifest(const Path& path);
  void write_manifest(const DiskManifest& manifest, Durability durability);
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
  std::optional<FileLock> lock_;  // keeps two exports from writing to one disk
  uint64_t size_bytes_ = 0;

  // Keeps a flush from returning while another is still syncing, and keeps a rebase or a resize from changing
  // the manifest or removing files during a sync. It guards the fields down to `first_unlisted_`.
  mutable std::mutex sync_mutex_;
  DiskManifest manifest_;
  bool base_synced_ = false;
  bool sync_failed_ = false;     // once set, every later sync fails
  uint64_t first_unsynced_ = 0;  // generations before this one are durable layers
  uint64_t first_unlisted_ = 0;  // generations before this one have durable file names

  std::atomic<uint64_t> first_unsealed_ = 0;
  std::atomic<uint64_t> newest_ = 0;
};

}  // namespace aenv::block
