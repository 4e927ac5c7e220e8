#pragma once

#include <functional>
#include <string>
#include <vector>

#include "storage/layer/stack.h"

namespace aenv::layer {

// Writes a sealed layer from front to back, never seeking, so the same calls give the same bytes. Not
// thread-safe. After an error the file is unusable.
class LayerWriter {
 public:
  struct Options {
    // 0 means the size of the layers below, and then writes may go to any offset.
    uint64_t virtual_size_bytes = 0;
    Uuid uuid;
    Uuid parent_uuid;
    // This callback is given every byte of the file once, in order.
    std::function<void(ByteView)> on_bytes;
  };

  // `fd` is borrowed: an empty file, or a pipe if `read` is not used. `name` is for messages.
  LayerWriter(int fd, std::string name, Options options);

  // Writes whole sectors, in any order. A later write hides an earlier one, whose data stays in the file.
  void write(uint64_t offset_bytes, ByteView data);
  // Maps a range to zeros, which hide lower layers and take no space.
  void zero(uint64_t offset_bytes, uint64_t length_bytes);
  // Like `write`, but calls `zero` instead for each 4 KiB of the data that holds only zeros.
  void write_sparse(uint64_t offset_bytes, ByteView data);

  // Reads back a range of any alignment. What this layer does not map comes from `base`, or is zeros. `fd`
  // must be readable.
  void read(uint64_t offset_bytes, MutableBytes buffer, const Stack* base = nullptr) const;

  // Appends the index and the trailer, and does not sync. Nothing may be written afterwards.
  void seal();

  // The size of the file so far, and its final size once sealed.
  [[nodiscard]] uint64_t file_bytes() const { return written_bytes_ + pending_.size(); }

 private:
  [[nodiscard]] Extent checked_extent(uint64_t offset_bytes, uint64_t length_bytes) const;
  void append(ByteView bytes);
  void write_out(ByteView bytes);
  void write_pending();
  void read_file(uint64_t file_offset_bytes, MutableBytes buffer) const;

  int fd_;
  std::string name_;
  Header header_;
  std::function<void(ByteView)> on_bytes_;
  ExtentMap extents_;
  uint64_t written_bytes_ = 0;
  std::vector<std::byte> pending_;  // buffered small writes, which go at `written_bytes_`
};

}  // namespace aenv::layer
