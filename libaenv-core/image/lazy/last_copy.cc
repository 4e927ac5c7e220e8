#include "image/lazy/last_copy.h"

#include "image/lazy/cached_source.h"
#include "image/lazy/download.h"

namespace aenv::lazy {
namespace {

constexpr std::chrono::seconds kConfirmationTimeout{3};

bool source_confirms(BlobSources& sources, const cache::Stub& stub) {
  try {
    sources.read(stub, {stub.blob_size_bytes - 1, 1}, [](ByteView) {},
                 {Deadline::after(kConfirmationTimeout)});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool secure_before_eviction(const store::Store& store, BlobSources& sources, const std::string& cache_name,
                            Progress& log) noexcept {
  try {
    const std::optional<Digest> layer = Digest::from_hex(cache_name.substr(0, cache_name.find('.')));
    const std::optional<cache::Stub> stub = layer ? cache::read_stub(store.layer_path(*layer)) : std::nullopt;
    if (!stub || stub->cache_name() != cache_name) return true;
    const auto file = std::make_shared<const cache::ChunkFile>(
        open_if_exists(cache::blocks_folder(store.root()) / cache_name, O_RDONLY), stub->blob_size_bytes);
    if (file->listed_bytes() < stub->blob_size_bytes || source_confirms(sources, *stub)) return true;
    store::Workspace workspace(store);
    install_layer(workspace, *stub,
                  [&](const auto& sink) { read_in_order(CachedSource(file, *stub), sink); });
    log.warn(fmt::format("layer {} is now kept in the store, since its source may have lost it",
                         stub->layer.short_hex()));
    return true;
  } catch (const std::exception& error) {
    log.warn(fmt::format("evicting {}: {}", cache_name.substr(0, 12), error.what()));
    // A copy that is damaged or has gaps is not worth keeping.
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours != nullptr && (ours->code() == ErrorCode::kDamaged || ours->code() == ErrorCode::kNotFound);
  }
}

}  // namespace aenv::lazy
