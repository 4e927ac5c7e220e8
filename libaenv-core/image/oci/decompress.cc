#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "image/oci/stream.h"

namespace aenv::image {
namespace {

// A larger window would take more memory than a pull may use. This is also zstd's own default limit.
constexpr int kMaxZstdWindowLog = 27;

enum class Compression { kNone, kGzip, kZstd };

Compression sniff(ByteView bytes) {
  if (as_text(bytes).starts_with("\x1f\x8b\x08")) return Compression::kGzip;
  if (bytes.size() < 4) return Compression::kNone;
  const auto magic = load_le<uint32_t>(bytes.data());
  const bool skippable = (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
  return magic == ZSTD_MAGICNUMBER || skippable ? Compression::kZstd : Compression::kNone;
}

class DecompressingStream final : public Stream {
 public:
  explicit DecompressingStream(StreamPtr source) : source_(std::move(source)) {}

  size_t read(MutableBytes buffer) override {
    if (!compression_) start();
    size_t count = 0;
    while (count < buffer.size() && (refill() || inside_member_)) {
      const bool starved = input_.empty();
      const size_t produced = step(buffer.subspan(count));
      if (starved && produced == 0 && inside_member_) {
        fail(ErrorCode::kDamaged, "the compressed data is cut short");
      }
      count += produced;
    }
    return count;
  }

  void interrupt() override { source_->interrupt(); }

 private:
  void start() {
    refill();
    compression_ = sniff(input_);
    if (compression_ == Compression::kGzip) gzip_ = std::make_unique<inflate_state>();
    if (compression_ == Compression::kZstd) {
      zstd_.reset(ZSTD_createDCtx());
      if (!zstd_) throw std::bad_alloc();
      ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax, kMaxZstdWindowLog);
    }
  }

  // Returns false once the source has ended and all its bytes have been used.
  bool refill() {
    if (input_.empty()) input_ = MutableBytes(storage_).first(source_->read(storage_));
    return !input_.empty();
  }

  size_t step(MutableBytes output) {
    try {
      if (gzip_) return inflate(output);
      if (zstd_) return unzstd(output);
    } catch (const Error&) {
      // Read the source to its end, where it checks its digest. If it throws, its error explains the failure
      // better than the decoder's.
      while (source_->read(storage_) > 0) {
      }
      throw;
    }
    const size_t count = std::min(output.size(), input_.size());
    std::memcpy(output.data(), input_.data(), count);
    input_ = input_.subspan(count);
    return count;
  }

  size_t inflate(MutableBytes output) {
    if (!inside_member_) {
      // Some writers, as if for tape, pad with zeros after the last member.
      const auto start =
          std::find_if(input_.begin(), input_.end(), [](std::byte b) { return b != std::byte{0}; });
      input_ = input_.subspan(static_cast<size_t>(start - input_.begin()));
      if (input_.empty()) return 0;
      isal_inflate_init(gzip_.get());
      gzip_->crc_flag = ISAL_GZIP;
    }
    gzip_->next_in = reinterpret_cast<uint8_t*>(input_.data());
    gzip_->avail_in = static_cast<uint32_t>(input_.size());
    gzip_->next_out = reinterpret_cast<uint8_t*>(output.data());
    gzip_->avail_out = static_cast<uint32_t>(output.size());
    const int status = isal_inflate(gzip_.get());
    if (status == ISAL_INCORRECT_CHECKSUM) fail(ErrorCode::kDamaged, "the gzip data fails its checksum");
    if (status < 0) fail(ErrorCode::kDamaged, "the gzip data is damaged");
    input_ = input_.last(gzip_->avail_in);
    inside_member_ = gzip_->block_state != ISAL_BLOCK_FINISH;
    return output.size() - gzip_->avail_out;
  }

  size_t unzstd(MutableBytes output) {
    ZSTD_inBuffer in{input_.data(), input_.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t hint = ZSTD_decompressStream(zstd_.get(), &out, &in);
    if (ZSTD_isError(hint) != 0)
      fail(ErrorCode::kDamaged, "cannot decode the zstd data: {}", ZSTD_getErrorName(hint));
    input_ = input_.subspan(in.pos);
    inside_member_ = hint != 0;
    return out.pos;
  }

  StreamPtr source_;
  std::vector<std::byte> storage_ = std::vector<std::byte>(256 * kKiB);
  MutableBytes input_;  // the part of storage_ that is not yet used
  std::optional<Compression> compression_;
  bool inside_member_ = false;
  std::unique_ptr<inflate_state> gzip_;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd_{nullptr, ZSTD_freeDCtx};
};

}  // namespace

StreamPtr decompressed(StreamPtr source) { return std::make_unique<DecompressingStream>(std::move(source)); }

bool looks_compressed(ByteView first_bytes) { return sniff(first_bytes) != Compression::kNone; }

}  // namespace aenv::image
