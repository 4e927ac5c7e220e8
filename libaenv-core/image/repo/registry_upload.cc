// Registries differ in the uploads that they take. GHCR limits a chunk to 4 MiB and a request to ten minutes,
// Google's Artifact Registry takes no chunks, and ECR may acknowledge a chunk and drop it. So a large blob is
// tried in chunks first, and whole if that fails. The registry checks the digest either way.
#include "image/repo/registry_upload.h"

#include <algorithm>

#include "base/text.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

constexpr int kUploadAttempts = 4;
constexpr int kMaxCutsInARow = 5;
constexpr const char* kBlobType = "Content-Type: application/octet-stream";

// How many bytes of an upload the registry says that it has. The range "0-0" means an empty upload.
std::optional<uint64_t> received_bytes(const HttpResponse& response) {
  const std::string range = response.header("range");
  const auto last = parse_unsigned(range.substr(range.find('-') + 1));
  if (!last) return std::nullopt;
  return *last == 0 ? 0 : *last + 1;
}

// One attempt to upload a blob.
class BlobUpload {
 public:
  enum class Outcome {
    kStored,
    kTooLarge,  // a request was larger than the registry takes
    kLost,      // the registry has dropped the upload, as some do when a request is cut
    kRefused,
  };

  BlobUpload(RegistrySession& session, const Descriptor& blob, int fd)
      : session_(session), blob_(blob), fd_(fd) {
    take(session_.send_checked({.method = "POST", .url = session_.url("blobs/uploads/")}));
    if (url_.empty()) fail(ErrorCode::kDamaged, "{} does not say where to upload", host_of(last_.url));
  }

  // Call one of these two, once.
  Outcome send_whole() { return finish(FileRange{fd_, {0, blob_.size_bytes}}); }

  Outcome send_in_chunks(uint64_t chunk_bytes) {
    chunk_bytes = std::max(chunk_bytes, parse_unsigned(last_.header("oci-chunk-min-length")).value_or(0));
    int cuts = 0;
    for (uint64_t offset_bytes = 0; offset_bytes < blob_.size_bytes;) {
      const ByteRange chunk{offset_bytes, std::min(chunk_bytes, blob_.size_bytes - offset_bytes)};
      try {
        send_chunk(chunk);
      } catch (const Error& error) {
        if (!error.is_temporary() || ++cuts > kMaxCutsInARow) throw;
        take(session_.send({.url = url_}));
        const auto received = received_bytes(last_);
        if (!last_.ok() || !received || *received < offset_bytes || *received > chunk.end_bytes())
          return Outcome::kLost;
        offset_bytes = *received;
        continue;
      }
      if (last_.status == 413 || (last_.status == 416 && offset_bytes == 0)) return Outcome::kTooLarge;
      if (!last_.ok() || received_bytes(last_).value_or(chunk.end_bytes()) != chunk.end_bytes())
        return Outcome::kRefused;
      offset_bytes = chunk.end_bytes();
      cuts = 0;
    }
    return finish(std::nullopt) == Outcome::kStored ? Outcome::kStored : Outcome::kRefused;
  }

  // Even a 404 means here that the upload failed, not that something is missing.
  [[nodiscard]] Error failure() const { return {ErrorCode::kFailed, registry_error(last_).what()}; }

 private:
  // Every answer may move the upload to a new URL.
  void take(HttpResponse response) {
    last_ = std::move(response);
    if (const std::string next = last_.header("location"); last_.ok() && !next.empty())
      url_ = resolve_link(last_, next);
  }

  void send_chunk(ByteRange chunk) {
    take(session_.send({.method = "PATCH",
                        .url = url_,
                        .headers = {kBlobType, fmt::format("Content-Range: {}-{}", chunk.offset_bytes,
                                                           chunk.end_bytes() - 1)},
                        .body_file = FileRange{fd_, chunk},
                        .resend_if_cut = false,
                        .work_time = time_to_store(chunk.length_bytes)}));
  }

  Outcome finish(std::optional<FileRange> body) {
    last_ = session_.send({.method = "PUT",
                           .url = with_query(url_, "digest", blob_.digest.to_string()),
                           .headers = {kBlobType},
                           .body_file = body,
                           .work_time = time_to_store(blob_.size_bytes)});
    if (last_.ok()) return Outcome::kStored;
    if (last_.status == 413) return Outcome::kTooLarge;
    const bool lost = last_.status == 400 || last_.status == 404 || last_.status == 416;
    return lost ? Outcome::kLost : Outcome::kRefused;
  }

  RegistrySession& session_;
  const Descriptor& blob_;
  int fd_;
  std::string url_;
  HttpResponse last_;
};

}  // namespace

RegistryUpload::RegistryUpload(RegistrySession& session, ChunkSizes chunk_sizes)
    : session_(session), chunk_sizes_(chunk_sizes) {
  session_.need_actions("pull,push");
}

bool RegistryUpload::has_blob(const Descriptor& blob) {
  // Any answer but success counts as a missing blob. If that is wrong, as when a signed URL refuses HEAD, the
  // only cost is a needless upload.
  return session_.send({.method = "HEAD", .url = session_.url("blobs/" + blob.digest.to_string())}).ok();
}

void RegistryUpload::put_blob(const Descriptor& blob, int fd) {
  using Outcome = BlobUpload::Outcome;
  uint64_t request_bytes = std::min(blob.size_bytes, chunk_sizes_.usual_bytes);
  for (int attempt = 1;; ++attempt) {
    BlobUpload upload(session_, blob, fd);
    const bool whole = request_bytes == blob.size_bytes;
    const Outcome outcome = whole ? upload.send_whole() : upload.send_in_chunks(request_bytes);
    if (outcome == Outcome::kStored) return;
    if (attempt == kUploadAttempts) throw upload.failure();
    if (outcome == Outcome::kTooLarge && request_bytes > chunk_sizes_.small_bytes) {
      request_bytes = chunk_sizes_.small_bytes;
    } else if (outcome != Outcome::kLost) {
      if (whole) throw upload.failure();
      request_bytes = blob.size_bytes;
    } else if (attempt == kUploadAttempts - 1) {
      // A registry that hangs up on every chunk may still take the blob whole.
      request_bytes = blob.size_bytes;
    }
  }
}

void RegistryUpload::commit(const std::string& name, const std::string& manifest) {
  const HttpResponse response = session_.send({.method = "PUT",
                                               .url = session_.url("manifests/" + name),
                                               .headers = {fmt::format("Content-Type: {}", kOciManifestType)},
                                               .body = manifest});
  if (response.ok()) return;
  const std::string message = registry_error(response).what();
  if (response.status == 400 || response.status == 415) throw Error(ErrorCode::kManifestRefused, message);
  throw Error(ErrorCode::kFailed, message);
}

}  // namespace aenv::repo
