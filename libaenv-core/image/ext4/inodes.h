#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "image/ext4/directory.h"
#include "image/ext4/file_attributes.h"
#include "image/ext4/format.h"
#include "image/ext4/layer_device.h"
#include "image/ext4/volume.h"

namespace aenv::image {

// Each call returns a file's next piece, in ascending order of offset, or nullopt after the last piece.
using PieceSource = std::function<std::optional<FilePiece>()>;

// Makes and frees the inodes and blocks of an ext4, and knows nothing of paths. Inodes and blocks are
// allocated in ascending order from a cursor, so an allocation never searches and a layer's data lies in long
// runs.
class Ext4Inodes {
 public:
  explicit Ext4Inodes(LayerDevice& device);

  // A new inode has one link.
  InodeNumber create_file(const FileAttributes& attributes, uint64_t size_bytes, const PieceSource& pieces);
  InodeNumber create_symlink(const FileAttributes& attributes, std::string_view target);
  // Creates a device node or a FIFO.
  InodeNumber create_special(const FileAttributes& attributes, uint64_t major, uint64_t minor);
  // The directory is incomplete until write_directory is called for it.
  InodeNumber create_directory(const FileAttributes& attributes);

  void replace_attributes(InodeNumber number, const FileAttributes& attributes);
  std::string read_symlink(InodeNumber number);
  Directory read_directory(InodeNumber number);
  void write_directory(InodeNumber number, const Directory& directory);

  void add_link(InodeNumber number);
  // Removes one link to an inode. A directory is freed at once, and any other inode when its last link is
  // removed.
  void drop_link(InodeNumber number);

  // Writes the bitmaps and the superblock, and hides the old content of blocks that were freed.
  void finish();

 private:
  struct Inode {
    ext2_inode_large fields;
    std::array<std::byte, 256 - sizeof(ext2_inode_large)> xattr_space;
    ext2_inode* base() { return reinterpret_cast<ext2_inode*>(this); }
  };
  struct BlockRun {
    uint64_t first;
    uint64_t count;
  };
  using Extents = std::vector<ext2fs_extent>;
  class ContentWriter;

  InodeNumber allocate_inode(bool directory);
  // Allocates a run of at least one block, and at most `count`.
  BlockRun allocate_blocks(uint64_t count);
  void free_blocks(BlockRun run);
  // Stores whole blocks as a file's blocks from `logical_block` on.
  void append_blocks(Extents& extents, uint64_t logical_block, ByteView blocks);
  void attach_extents(InodeNumber number, Inode& inode, Extents& extents);
  void free_content(InodeNumber number, Inode& inode);
  void free_xattrs(Inode& inode);
  InodeNumber create(Inode& inode, const FileAttributes& attributes, Extents* extents);
  void write_xattrs(InodeNumber number, const FileAttributes& attributes);
  Inode read_inode(InodeNumber number);
  void write_inode(InodeNumber number, Inode& inode);

  LayerDevice& device_;
  Ext4Volume volume_;
  InodeNumber next_inode_;
  uint64_t next_block_ = 0;
  std::vector<BlockRun> freed_;
};

}  // namespace aenv::image
