#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::cache {

constexpr size_t kServerDigits = 32;
constexpr uint64_t kMaxBlobBytes = 4096 * kGiB;
// A blob's chunk sums are held in memory, so they are ignored for a blob that is larger than this.
constexpr uint64_t kMaxSummedBlobBytes = 256 * kGiB;

// How far a blob's bytes can be trusted before the whole blob has been compared with its digest.
enum class Trust {
  kNone,
  // The bytes match the blob's chunk checksums, or came over TLS from the registry that gave its manifest.
  kVouched,
};

// A repository that holds a blob.
struct BlobSource {
  std::string location;     // as repo::Location encodes it
  std::string authorities;  // PEM certificates to trust besides the system's

  auto operator<=>(const BlobSource&) const = default;
};

// The small file that takes a remote layer's place in the store, and says where its bytes are. It holds no
// secret.
struct Stub {
  // The digest of the file that a download would store. If it equals `blob`, that file is the blob itself.
  // Otherwise it is the blob's uncompressed contents.
  Digest layer;
  uint64_t layer_size_bytes = 0;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  // Opening the layer reads the start of the blob, and everything from this offset to the blob's end.
  uint64_t index_offset_bytes = 0;
  // Identifies the server that hosts all of `sources`, and that claims that this blob holds this layer. It is
  // kServerDigits hex digits of a hash of the server's address.
  std::string server;
  std::vector<BlobSource> sources;  // newest first
  // For a blob that ends in the sums of its chunks, the digest of that tail. See image/lazy/chunk_sums.h.
  std::optional<Digest> tail;
  // Whether the blob, which has no chunk checksums, may still be read on demand from its sources. It may not
  // be read that way from their mirrors.
  bool trusts_origin = false;

  // The trust that a cached chunk of this blob must have before a reader may use it.
  [[nodiscard]] Trust trust() const { return tail || trusts_origin ? Trust::kVouched : Trust::kNone; }
  // The peak disk space that downloading the layer needs.
  [[nodiscard]] uint64_t download_bytes() const;
  // The name of the blob's file in the cache. It includes `server`, so that one server cannot supply the
  // bytes of another's blob.
  [[nodiscard]] std::string cache_name() const;

  [[nodiscard]] std::string encode() const;
  // Throws kDamaged if the text is not a valid stub. `what` names the text in the error's message.
  static Stub decode(std::string_view text, std::string_view what);
};

// Whether a file is a stub, judging only by its first bytes. A missing file is not a stub.
bool is_stub(const Path& path);
// Returns nullopt if the file is missing or is not a stub. Throws kDamaged if it is a stub that cannot be
// decoded.
std::optional<Stub> read_stub(const Path& path);
std::optional<Stub> read_stub(int fd, std::string_view what);

// The state directory that holds this stub, or this link to a stub. For a link outside any state directory,
// the result is AENV_STATE_DIR.
Path state_directory_of(const Path& stub_path);

}  // namespace aenv::cache
