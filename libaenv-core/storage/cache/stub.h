#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::cache {

constexpr size_t kServerDigits = 32;
constexpr uint64_t kMaxBlobBytes = 4096 * kGiB;
// The sums of a blob are held in memory, and those of a larger one are ignored.
constexpr uint64_t kMaxSummedBlobBytes = 256 * kGiB;

// What is known of a blob's bytes before all of them have been compared with its digest.
enum class Trust {
  kNone,
  kVouched,  // they match the blob's sums, or came over TLS from the registry that gave its manifest
};

// A repository that holds a blob.
struct BlobSource {
  std::string location;     // as repo::Location encodes it
  std::string authorities;  // PEM certificates to trust besides the system's

  auto operator<=>(const BlobSource&) const = default;
};

// What stands in a layer's place while its bytes are elsewhere. It holds no secret.
struct Stub {
  // The file that a download would put here: the blob itself if the digests are equal, else its contents.
  Digest layer;
  uint64_t layer_size_bytes = 0;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  // Opening the layer reads the start of the blob, and from here to its end.
  uint64_t index_offset_bytes = 0;
  // Who says that this blob is that layer: kServerDigits of a hash of the server that has all the sources.
  std::string server;
  std::vector<BlobSource> sources;  // newest first
  std::optional<Digest> tail;       // of a blob that ends in its chunks' sums
  // The blob has no sums, and may be read lazily from its sources, but from no mirror of theirs.
  bool trusts_origin = false;

  // What the bytes of this blob must have for a reader to use them.
  [[nodiscard]] Trust trust() const { return tail || trusts_origin ? Trust::kVouched : Trust::kNone; }
  // What a download takes on the disk at its peak.
  [[nodiscard]] uint64_t download_bytes() const;
  // Names the blob's file in the cache. No server can supply the bytes of another's claim.
  [[nodiscard]] std::string cache_name() const;

  [[nodiscard]] std::string encode() const;
  // Throws kDamaged. `what` names the text.
  static Stub decode(std::string_view text, std::string_view what);
};

// Looks only at how the file begins. False for a missing one.
bool is_stub(const Path& path);
// Empty for a missing file, or one that is no stub. A stub that cannot be decoded is kDamaged.
std::optional<Stub> read_stub(const Path& path);
std::optional<Stub> read_stub(int fd, std::string_view what);

// The state directory in which this stub, or link to one, lies. For a link elsewhere, AENV_STATE_DIR.
Path state_directory_of(const Path& stub_path);

}  // namespace aenv::cache
