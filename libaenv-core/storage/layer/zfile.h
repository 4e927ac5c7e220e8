#pragma once

#include <memory>
#include <vector>

#include "storage/layer/byte_range.h"
#include "storage/layer/source.h"
#include "storage/layer/zfile_format.h"

namespace aenv::layer {

// The uncompressed contents of a ZFile. Each read asks the stored file for one range per MiB, and checks
// every block that it uses. A bad block is kDamaged. Nothing is cached.
class ZFileSource final : public ByteSource {
 public:
  // Reads the header, the table and, unless the header has the flag kIsComplete, the trailer.
  explicit ZFileSource(std::shared_ptr<const ByteSource> stored);

  [[nodiscard]] const std::string& name() const override { return stored_->name(); }
  [[nodiscard]] uint64_t size_bytes() const override { return header_.original_size_bytes; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override;

  [[nodiscard]] const ZFileHeader& header() const { return header_; }
  // The bytes of the stored file that reading this range needs. The range is cut at the end of the contents.
  [[nodiscard]] ByteRange stored_range(ByteRange range) const;
  // Throws kDamaged unless the trailer is whole and agrees with the header. This is a separate check because
  // reading may never look at the trailer.
  void check_trailer() const;

 private:
  [[nodiscard]] ZFileHeader read_trailer() const;
  void check_geometry() const;
  void read_table();
  void decode_block(uint64_t index, ByteView stored, MutableBytes block) const;

  std::shared_ptr<const ByteSource> stored_;
  ZFileHeader header_;
  // The offset of each block in the stored file, followed by the end of the last block.
  std::vector<uint64_t> block_starts_;
};

}  // namespace aenv::layer
