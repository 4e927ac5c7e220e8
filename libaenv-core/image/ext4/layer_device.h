#pragma once

#include <array>
#include <map>

#include "image/ext4/format.h"
#include "image/ext4/volume.h"
#include "storage/layer/writer.h"

namespace aenv::image {

// The disk while a layer is written on top of a stack. A layer file is only appended to, so a block that is
// written twice would leave its first copy behind as garbage. The content of files is written once, and goes
// straight to the layer. Metadata, which changes again and again, is held back until `finish`.
class LayerDevice final : public Device {
 public:
  // Metadata that does not fit in memory goes to a nameless file in `scratch_folder`.
  LayerDevice(const layer::Stack& below, layer::LayerWriter& writer, Path scratch_folder);

  void read(uint64_t offset_bytes, MutableBytes buffer) override;
  // Writes metadata, which is held back.
  void write(uint64_t offset_bytes, ByteView bytes) override;

  // These two functions write whole blocks straight to the layer. If metadata is held back for any of those
  // blocks, call `forget` first.
  void write_content(uint64_t first_block, ByteView blocks);
  void zero(uint64_t first_block, uint64_t count);
  // Drops the metadata that is held for blocks which are now free.
  void forget(uint64_t first_block, uint64_t count);

  // Writes the metadata that differs from what the disk had.
  void finish();

 private:
  using Block = std::array<std::byte, kBlockBytes>;
  struct HeldBlock {
    std::unique_ptr<Block> memory;         // the latest content, if set
    std::optional<uint64_t> spill_offset;  // its place in the spill file, once it has had one
  };

  void read_held(const HeldBlock& held, size_t within, MutableBytes buffer) const;
  Block& hold(uint64_t block, bool keep_content);
  void spill();
  void write_zeros(bool data_follows);

  const layer::Stack& below_;
  layer::LayerWriter& writer_;
  Path scratch_folder_;
  std::map<uint64_t, HeldBlock> held_;
  std::vector<uint64_t> in_memory_;  // may list blocks that were forgotten since
  UniqueFd spill_;
  uint64_t spill_bytes_ = 0;
  // The run of zero blocks at the end of what write_content was last given. It has not been written yet.
  uint64_t zeros_end_block_ = 0;
  uint64_t zero_blocks_ = 0;
};

}  // namespace aenv::image
