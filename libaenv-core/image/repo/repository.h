#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/error.h"
#include "image/repo/location.h"
#include "image/repo/oci.h"
#include "image/repo/transfer.h"

namespace aenv::repo {

// A place that holds named manifests and the blobs that they list. It is thread-safe, and calls run
// concurrently. A missing name or blob throws kNotFound, and a temporary failure throws kRetry.
class Repository {
 public:
  virtual ~Repository() = default;

  virtual std::string manifest_named(const std::string& name) = 0;
  // Returns the digest of a name's manifest, if asking for it is cheaper than fetching the manifest, which
  // some registries rate-limit. `name` may be a digest too. An empty result says nothing about the name.
  virtual std::optional<Digest> peek_digest(const std::string& /*name*/) { return std::nullopt; }
  // The result is not checked against its digest: fetch_manifest does that.
  virtual std::string manifest_by_digest(const Digest& digest) = 0;

  virtual uint64_t blob_size(const Digest& digest) = 0;
  // Gives `sink` exactly that range of the blob, or throws. Only the whole blob can be checked against its
  // digest.
  virtual void read_blob(const Digest& digest, ByteRange range, const Sink& sink,
                         const TransferLimit& limit) = 0;
  // Where the blob lies, if it is in a local file. The descriptor lives as long as the repository.
  virtual std::optional<FileRange> local_blob(const Digest& /*digest*/) { return std::nullopt; }
};

// The push of one name. The blobs that it has found or put are safe from pruning for as long as this object
// lives.
class Upload {
 public:
  virtual ~Upload() = default;

  // Says which blobs `has_blob` and `commit` will be asked about, so that all can be protected at once.
  virtual void expect(const std::vector<Digest>& /*digests*/) {}
  // Any thread may call these two.
  virtual bool has_blob(const Descriptor& blob) = 0;
  virtual void put_blob(const Descriptor& blob, int fd) = 0;
  // Stores the manifest, then moves the name to it atomically.
  virtual void commit(const std::string& name, const std::string& manifest) = 0;
};

struct PruneOptions {
  Milliseconds older_than{};
  // For how long blobs are kept after a name has moved away from them, since hosts that pulled them lazily
  // still read them.
  Milliseconds grace = std::chrono::days(7);
  bool dry_run = false;
};

struct PrunedBlob {
  Digest digest;
  uint64_t size_bytes = 0;
};
// Defines the JSON that `aenv-repo prune --json` prints.
void serialize(Codec& codec, PrunedBlob& blob);

// A registry, a bucket or a folder.
class SharedRepository : public Repository {
 public:
  // The upload must not outlive the repository.
  virtual std::unique_ptr<Upload> start_upload() = 0;
  // Returns the names in sorted order.
  virtual std::vector<std::string> list_names() = 0;
  // When this function returns, the name can be neither pulled nor listed, and other names are as they were.
  // It throws kNotFound only if there was no such name. The number of requests does not depend on the number
  // of names.
  virtual void remove_name(const std::string& name) = 0;
  // Removes the blobs that are needed by no name, no recent version of a name, no lease and no upload in
  // progress.
  virtual std::vector<PrunedBlob> prune(const PruneOptions& options) = 0;
};

// Opens a repository without making any request. A registry that the options do not allow is refused. Keep
// the result: it holds the connections and the tokens.
std::unique_ptr<SharedRepository> open_repository(const Location& location, const NetworkOptions& options);

// These functions fetch a manifest, and check it against its digest if one is given.
std::string fetch_manifest(Repository& repository, const Digest& digest);
std::string fetch_manifest(Repository& repository, const Reference& reference);
// Fetches a whole blob. One larger than `limit_bytes` is kDamaged.
std::string fetch_small_blob(Repository& repository, const Descriptor& blob, uint64_t limit_bytes);

// A sink that copies to the start of `buffer`, and shrinks `buffer` to the part that is still empty.
Sink filling(MutableBytes& buffer);
// Fills `buffer` from the blob, or throws.
void read_blob_range(Repository& repository, const Digest& digest, uint64_t offset_bytes, MutableBytes buffer,
                     const TransferLimit& limit);

Digest digest_of(FileRange file, std::string_view name);

// Implements read_blob for a blob in a local file. Throws kDamaged if the range ends past the blob.
void read_file_range(FileRange blob, ByteRange range, const Sink& sink, std::string_view name);

}  // namespace aenv::repo
