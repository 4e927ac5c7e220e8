#pragma once

#include <functional>
#include <map>
#include <memory>

#include "storage/layer/byte_range.h"
#include "storage/layer/stack.h"

namespace aenv::image {
class Ext4Volume;
}

namespace aenv::inspect {

using InodeNumber = uint32_t;
constexpr InodeNumber kRootInode = 2;
// Says which disk a file is on: 0 is the root disk, and the others count in the order of FileSystem::mount.
using MountNumber = uint32_t;

enum class FileType { kFile, kDirectory, kSymlink, kCharacterDevice, kBlockDevice, kFifo, kSocket };

struct Inode {
  InodeNumber number = 0;
  uint32_t generation = 0;
  FileType type = FileType::kFile;
  uint32_t permissions = 0;  // the low twelve bits of the mode
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t links = 0;
  uint64_t size_bytes = 0;
  int64_t modified_seconds = 0;
  uint32_t modified_nanoseconds = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  MountNumber mount = 0;

  // Tells the inode from all others, on any of the mounted disks.
  [[nodiscard]] std::pair<MountNumber, InodeNumber> identity() const { return {mount, number}; }
};

struct DirectoryEntry {
  std::string name;
  InodeNumber inode;

  bool operator==(const DirectoryEntry&) const = default;
};

// Where a file lies on the disk, in whole blocks.
struct FileLayout {
  struct Run {
    uint64_t file_offset_bytes;
    layer::ByteRange disk;

    bool operator==(const Run&) const = default;
  };
  std::vector<Run> data;  // sorted by offset in the file; the parts that no run covers are zeros
  // The file's block map, its attribute block, and blocks that are reserved but unwritten.
  std::vector<layer::ByteRange> overhead;
  std::optional<std::string> inline_data;  // all of a file that lives in its inode
  MountNumber mount = 0;
};

// A part of the disk that belongs to no file.
struct Structure {
  std::string name;
  layer::ByteRange disk;
};

// The ext4 on a stack as it would be once mounted: the journal is replayed in memory. Nothing is written. Any
// corruption is thrown as kDamaged. Only one thread may use it at a time.
class FileSystem {
 public:
  static bool is_on(const layer::Stack& stack);
  explicit FileSystem(layer::Stack stack);
  ~FileSystem();

  [[nodiscard]] const layer::Stack& stack() const;

  // Shows another disk in place of the directory at an absolute path. It is opened when it is first needed.
  // The methods that take an Inode or a FileLayout work on any mounted disk, and the others on this one.
  void mount(std::string path, std::function<layer::Stack()> open);
  // Returns the filesystem of one disk, whose own paths begin at its mount point.
  FileSystem& disk(MountNumber mount);

  Inode inode(InodeNumber number);
  // Returns the inode of an entry, at `path`, of a directory on the disk `mount`.
  Inode inode_at(std::string_view path, MountNumber mount, InodeNumber number);
  // Returns a directory's entries, sorted and without "." and "..". Every name is a single, distinct path
  // component. The result stays valid for as long as this object.
  const std::vector<DirectoryEntry>& entries(const Inode& directory);
  std::string link_target(const Inode& link);
  std::map<std::string, std::string> attributes(const Inode& inode);
  FileLayout placement(const Inode& inode);
  // Holes, and what lies past the last block, read as zeros.
  void read(const FileLayout& file, uint64_t offset_bytes, MutableBytes buffer);

  // Whether the journal has newer bytes for any of this range than the stack shows there.
  [[nodiscard]] bool is_replayed(layer::ByteRange range) const;
  layer::ByteRange location_of(InodeNumber number);
  std::vector<Structure> structures();

 private:
  class Disk;
  struct Mount {
    std::string path;
    std::function<layer::Stack()> open;
    std::unique_ptr<FileSystem> filesystem;
  };

  void replay();

  std::unique_ptr<Disk> disk_;
  std::unique_ptr<image::Ext4Volume> volume_;
  std::map<InodeNumber, std::vector<DirectoryEntry>> directories_;
  MountNumber own_number_ = 0;
  std::vector<Mount> mounts_;
};

}  // namespace aenv::inspect
