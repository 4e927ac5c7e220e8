#pragma once

#include "image/repo/registry_session.h"
#include "image/repo/repository.h"

namespace aenv::repo {

// A blob that is larger than `usual_bytes` is sent in chunks, so that no request runs into a limit on its
// size or time.
struct ChunkSizes {
  uint64_t usual_bytes = 64 * kMiB;
  uint64_t small_bytes = 4 * kMiB;  // for a registry that finds a request too large; this is GHCR's limit
};

// A registry keeps unreferenced blobs until its own garbage collection, so this upload needs no claim on
// them.
class RegistryUpload final : public Upload {
 public:
  explicit RegistryUpload(RegistrySession& session, ChunkSizes chunk_sizes = {});

  bool has_blob(const Descriptor& blob) override;
  void put_blob(const Descriptor& blob, int fd) override;
  void commit(const std::string& name, const std::string& manifest) override;

 private:
  RegistrySession& session_;
  ChunkSizes chunk_sizes_;
};

}  // namespace aenv::repo
