#include "storage/cache/stub.h"

#include <array>
#include <cstdlib>

#include "base/codec.h"
#include "base/error.h"
#include "base/text.h"

namespace aenv::cache {
namespace {

constexpr std::string_view kMagic = "aenv remote layer\n";
constexpr uint64_t kVersion = 1;
constexpr uint64_t kMaxStubBytes = 16 * kMiB;

bool has_magic(int fd) {
  std::array<char, kMagic.size()> start{};
  if (::pread(fd, start.data(), start.size(), 0) < 0 && errno == EIO) fail_errno("reading a layer");
  return std::string_view(start.data(), start.size()) == kMagic;
}

}  // namespace

uint64_t Stub::download_bytes() const {
  return blob_size_bytes + (layer == blob ? 0 : std::min(layer_size_bytes, UINT64_MAX - blob_size_bytes));
}

std::string Stub::cache_name() const { return layer.hex() + "." + blob.hex() + "." + server; }

void serialize(Codec& codec, BlobSource& source) {
  codec.required("location", source.location);
  codec.defaulted("authorities", source.authorities);
}

void serialize(Codec& codec, Stub& stub) {
  uint64_t version = kVersion;
  codec.required("version", version);
  if (version > kVersion) {
    fail(ErrorCode::kFailed, "a remote layer of format {}, and this aenv knows only {}; upgrade aenv",
         version, kVersion);
  }
  codec.required("layer", stub.layer);
  codec.required("layer_size_bytes", stub.layer_size_bytes);
  codec.required("blob", stub.blob);
  codec.required("blob_size_bytes", stub.blob_size_bytes);
  codec.required("index_offset_bytes", stub.index_offset_bytes);
  codec.required("server", stub.server);
  codec.required("sources", stub.sources);
  codec.optional("tail", stub.tail);
  codec.optional("trusts_origin", stub.trusts_origin);
}

std::string Stub::encode() const { return std::string(kMagic) + to_json_text(*this, 2) + "\n"; }

Stub Stub::decode(std::string_view text, std::string_view what) {
  if (!text.starts_with(kMagic)) fail(ErrorCode::kDamaged, "{}: not the stub of a remote layer", what);
  auto stub = from_json_text<Stub>(text.substr(kMagic.size()), what);
  if (stub.blob_size_bytes > kMaxSummedBlobBytes) stub.tail.reset();
  if (stub.sources.empty()) fail(ErrorCode::kDamaged, "{}: the stub names no source", what);
  if (stub.server.size() != kServerDigits || !is_lower_hex(stub.server))
    fail(ErrorCode::kDamaged, "{}: the stub's server is not {} hex digits", what, kServerDigits);
  if (stub.blob_size_bytes > kMaxBlobBytes || stub.index_offset_bytes > stub.blob_size_bytes)
    fail(ErrorCode::kDamaged, "{}: the stub's blob cannot have {} bytes", what, stub.blob_size_bytes);
  return stub;
}

bool is_stub(const Path& path) {
  const UniqueFd fd = open_if_exists(path, O_RDONLY | O_NONBLOCK);
  return fd && has_magic(fd.get());
}

std::optional<Stub> read_stub(int fd, std::string_view what) {
  if (!has_magic(fd)) return std::nullopt;
  std::string text(std::min(size_of(fd, what), kMaxStubBytes), '\0');
  pread_exact(fd, as_mutable_bytes(text), 0, what);
  return Stub::decode(text, what);
}

std::optional<Stub> read_stub(const Path& path) {
  const UniqueFd fd = open_if_exists(path, O_RDONLY | O_NONBLOCK);
  return fd ? read_stub(fd.get(), path.native()) : std::nullopt;
}

Path state_directory_of(const Path& stub_path) {
  std::error_code ignored;
  for (Path folder = std::filesystem::weakly_canonical(std::filesystem::absolute(stub_path), ignored);
       folder.has_relative_path();) {
    folder = folder.parent_path();
    if (path_exists(folder / "format") && path_exists(folder / "layers")) return folder;
  }
  const char* chosen = std::getenv("AENV_STATE_DIR");
  if (chosen != nullptr && *chosen != '\0') return std::filesystem::absolute(chosen);
  fail(ErrorCode::kDamaged,
       "{}: stands for a remote layer, and is in no state directory; `aenv-lsmt layers` fetches the layer "
       "itself",
       stub_path.native());
}

}  // namespace aenv::cache
