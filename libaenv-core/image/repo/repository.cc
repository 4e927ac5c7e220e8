#include "image/repo/repository.h"

#include "base/error.h"
#include "base/sha256.h"

namespace aenv::repo {
namespace {

std::string checked_manifest(std::string content, const Digest& digest, std::string_view what) {
  if (const Digest actual = sha256(content); actual != digest) {
    fail(ErrorCode::kDamaged, "{} has the digest {}, not {}", what, actual.to_string(), digest.to_string());
  }
  return content;
}

}  // namespace

void serialize(Codec& codec, PrunedBlob& blob) {
  codec.required("digest", blob.digest);
  codec.required("size_bytes", blob.size_bytes);
}

std::string fetch_manifest(Repository& repository, const Digest& digest) {
  return checked_manifest(repository.manifest_by_digest(digest), digest, "the manifest");
}

std::string fetch_manifest(Repository& repository, const Reference& reference) {
  if (reference.digest) return fetch_manifest(repository, *reference.digest);
  return repository.manifest_named(reference.name_or_latest());
}

std::string fetch_small_blob(Repository& repository, const Descriptor& blob, uint64_t limit_bytes) {
  if (blob.size_bytes > limit_bytes) {
    fail(ErrorCode::kDamaged, "its {} bytes are over the limit of {}", blob.size_bytes, limit_bytes);
  }
  std::string content(blob.size_bytes, '\0');
  read_blob_range(repository, blob.digest, 0, as_mutable_bytes(content), {});
  return checked_manifest(std::move(content), blob.digest, "the blob");
}

Sink filling(MutableBytes& buffer) {
  return [&buffer](ByteView bytes) {
    std::memcpy(buffer.data(), bytes.data(), bytes.size());
    buffer = buffer.subspan(bytes.size());
  };
}

void read_blob_range(Repository& repository, const Digest& digest, uint64_t offset_bytes, MutableBytes buffer,
                     const TransferLimit& limit) {
  repository.read_blob(digest, {offset_bytes, buffer.size()}, filling(buffer), limit);
}

Digest digest_of(FileRange file, std::string_view name) {
  Sha256 hash;
  read_file_range(
      file, {0, file.range.length_bytes}, [&](ByteView bytes) { hash.update(bytes); }, name);
  return hash.finish();
}

void read_file_range(FileRange blob, ByteRange range, const Sink& sink, std::string_view name) {
  const uint64_t end_bytes = range.end_bytes();
  if (end_bytes > blob.range.length_bytes) {
    fail(ErrorCode::kDamaged, "{} is cut short: it has {} bytes, not {}", name, blob.range.length_bytes,
         end_bytes);
  }
  std::vector<std::byte> buffer(std::min(range.length_bytes, 256 * kKiB));
  for (uint64_t at = range.offset_bytes; at < end_bytes; at += buffer.size()) {
    const MutableBytes part = MutableBytes(buffer).first(std::min<uint64_t>(buffer.size(), end_bytes - at));
    pread_exact(blob.fd, part, blob.range.offset_bytes + at, name);
    sink(part);
  }
}

}  // namespace aenv::repo
