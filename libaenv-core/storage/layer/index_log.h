#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "storage/layer/format.h"

namespace aenv::layer {

// The index file of an upper: its entries in the order of writing. Not thread-safe, except for `sync`.
//
// A power cut can keep an entry and lose the data that it points to. So the file's header also holds the ID
// of the boot that last wrote it, and a count of entries whose data was synced. In any later boot, only those
// entries are trusted.
class IndexLog {
 public:
  static IndexLog create(const Path& path, const Header& header);
  // `flags` is O_RDONLY or O_RDWR. Returns nullopt if the file or its header never reached the disk.
  static std::optional<IndexLog> open(const Path& path, int flags);

  [[nodiscard]] const Header& header() const { return header_; }
  [[nodiscard]] bool from_this_boot() const { return from_this_boot_; }
  [[nodiscard]] uint64_t entry_count() const { return entry_count_; }
  [[nodiscard]] uint64_t synced_count() const { return synced_count_; }
  // Whether the data file has its index and trailer. This cannot be trusted if the log was written in an
  // earlier boot.
  [[nodiscard]] bool sealed() const { return sealed_; }

  // Reads the entries that can be trusted, for a data file that ends at `data_end`. A torn last entry is
  // ignored.
  ExtentMap replay(Sector data_end);
  // Removes from the file what `replay` left out, so that appending can begin.
  void adopt();

  void append(const Extent& extent);
  // Atomically replaces the log with a synced file of just these entries. A failure changes nothing. The
  // entries' data must have been synced. The caller syncs the folder.
  void replace(std::span<const Extent> extents);
  // Notes that the data of the first `count` entries has been synced.
  void mark_synced(uint64_t count);
  void mark_sealed();
  void set_virtual_size(uint64_t size_bytes);
  void sync() const;

 private:
  IndexLog(UniqueFd fd, std::string name, Header header);
  void write_state();

  UniqueFd fd_;
  std::string name_;
  Header header_;
  bool from_this_boot_ = true;
  bool sealed_ = false;
  uint64_t synced_count_ = 0;
  uint64_t entry_count_ = 0;
  uint64_t capacity_ = 0;  // entries that the file has room for; the spare ones are padding
  std::vector<std::byte> encoded_;
};

}  // namespace aenv::layer
