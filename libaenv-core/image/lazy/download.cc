#include "image/lazy/download.h"

#include "base/random.h"
#include "base/reserve_guard.h"
#include "base/sha256.h"
#include "storage/cache/blob_reader.h"
#include "storage/cache/fetcher_link.h"
#include "storage/layer/blob.h"
#include "storage/layer/compress.h"
#include "storage/layer/layer.h"
#include "storage/store/settings.h"

namespace aenv::lazy {
namespace {

void download_layer(store::Workspace& workspace, const cache::Stub& stub, Progress& progress) {
  const cache::BlobReader reader(workspace.store().root(), stub);
  const BlobStream stream = [&](const std::function<void(ByteView)>& sink) {
    std::vector<std::byte> part;
    for (uint64_t done = 0; done < stub.blob_size_bytes; done += part.size()) {
      part.resize(std::min(cache::kMaxReadBytes, stub.blob_size_bytes - done));
      reader.read_through(done, part);
      sink(part);
      progress.advance(part.size());
    }
  };
  try {
    install_layer(workspace, stub, stream);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
    // The damage may be in a chunk that came from the cache, so drop the cached chunks and try once more.
    reader.forget(0, stub.blob_size_bytes);
    install_layer(workspace, stub, stream);
  }
  remove_tree(cache::blocks_folder(workspace.store().root()) / stub.cache_name());
}

}  // namespace

void check_blob_digest(const cache::Stub& stub, const Digest& actual) {
  if (actual == stub.blob) return;
  fail(ErrorCode::kDamaged, "the bytes of blob {} have the digest {}", stub.blob.to_string(),
       actual.to_string());
}

void check_layer_digest(const cache::Stub& stub, const Digest& actual) {
  if (actual == stub.layer) return;
  fail(ErrorCode::kDamaged, "blob {} holds the layer {}, not the one that its manifest names",
       stub.blob.to_string(), actual.to_string());
}

std::shared_ptr<const layer::ByteSource> unpack(const cache::Stub& stub,
                                                std::shared_ptr<const layer::ByteSource> blob) {
  std::shared_ptr<const layer::ByteSource> contents = layer::Blob::open(std::move(blob)).contents;
  if (contents->size_bytes() != stub.layer_size_bytes) {
    fail(ErrorCode::kDamaged, "blob {} holds a layer of {} bytes, and its manifest says {}",
         stub.blob.to_string(), contents->size_bytes(), stub.layer_size_bytes);
  }
  return contents;
}

void install_layer(store::Workspace& workspace, const cache::Stub& stub, const BlobStream& stream) {
  const Path blob_path = workspace.folder() / random_hex(16);
  const ScopeExit tidy([&] { remove_tree(blob_path); });
  const UniqueFd blob = open_file(blob_path, O_WRONLY | O_CREAT | O_EXCL);
  const DiskReserve reserve = DiskReserve::from(store::Settings::load(workspace.store()));
  reserve.check(DiskSpace::of(blob.get()), stub.download_bytes());
  ReserveGuard guard(reserve, blob.get());
  Sha256 blob_hash;
  stream([&](ByteView bytes) {
    guard.admit(bytes.size());
    blob_hash.update(bytes);
    write_all(blob.get(), bytes, blob_path.native());
  });
  check_blob_digest(stub, blob_hash.finish());
  install_checked_blob(workspace, stub, blob_path, reserve, no_progress());
}

void install_checked_blob(store::Workspace& workspace, const cache::Stub& stub, const Path& blob_path,
                          DiskReserve reserve, Progress& progress) {
  const Path contents_path = workspace.folder() / random_hex(16);
  const ScopeExit tidy([&] { remove_tree(contents_path); });
  const std::string name = "blob " + stub.blob.to_string();
  store::NewLayer made{blob_path, stub.layer};
  if (stub.layer != stub.blob) {
    const auto contents =
        unpack(stub, std::make_shared<layer::FileSource>(open_file(blob_path, O_RDONLY), name));
    made.file = contents_path;
    const UniqueFd file = open_file(contents_path, O_WRONLY | O_CREAT | O_EXCL);
    ReserveGuard guard(reserve, file.get());
    Sha256 layer_hash;
    layer::copy_source(*contents, file.get(), contents_path.native(), progress, [&](ByteView bytes) {
      guard.admit(bytes.size());
      layer_hash.update(bytes);
    });
    check_layer_digest(stub, layer_hash.finish());
  }
  layer::Layer::open(
      layer::Blob::open(std::make_shared<layer::FileSource>(open_file(made.file, O_RDONLY), name)).contents);
  workspace.publish_layers({&made, 1});
}

void download_layers(const store::Store& store, const store::LayerList& layers, Progress& progress) {
  std::map<Digest, cache::Stub> stubs;
  uint64_t total_bytes = 0;
  for (const store::LayerRef& layer : layers) {
    const std::optional<cache::Stub> stub = cache::read_stub(store.layer_path(layer.digest));
    if (stub && stubs.emplace(layer.digest, *stub).second) total_bytes += stub->blob_size_bytes;
  }
  if (stubs.empty()) return;
  store::Workspace workspace(store);
  workspace.lease_layers(layers);
  progress.begin("downloading", total_bytes, Progress::Unit::kBytes);
  for (const auto& entry : stubs) {
    with_context("remote layer " + entry.first.short_hex(),
                 [&] { download_layer(workspace, entry.second, progress); });
  }
}

}  // namespace aenv::lazy
