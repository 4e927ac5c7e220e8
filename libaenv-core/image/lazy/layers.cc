#include "image/lazy/layers.h"

#include <algorithm>
#include <mutex>

#include "base/parallel.h"
#include "base/random.h"
#include "image/lazy/download.h"
#include "image/lazy/peer_sources.h"
#include "storage/layer/blob.h"
#include "storage/layer/layer.h"

namespace aenv::lazy {
namespace {

constexpr size_t kMaxSources = 8;
constexpr size_t kParallelLayers = 8;

// Reads blobs from the repository that a pull has open, and ignores the sources in the stub.
class OpenRepository final : public BlobSources {
 public:
  explicit OpenRepository(const PullSource& origin) : repository_(origin.repository) {
    if (origin.location.kind != repo::Location::Kind::kRegistry || origin.network.registry_mirrors.empty())
      return;
    // A host that has mirrors may be unable to reach the registry itself.
    repo::NetworkOptions quick_to_fail = origin.network;
    quick_to_fail.retries = std::min(quick_to_fail.retries, 1U);
    without_mirrors_ = open_without_mirrors(origin.location, quick_to_fail);
  }

  void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit& limit) override {
    repository_.read_blob(stub.blob, range, sink, limit);
  }
  void read_without_mirrors(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                            const repo::TransferLimit& limit) override {
    (has_mirrors() ? *without_mirrors_ : repository_).read_blob(stub.blob, range, sink, limit);
  }
  [[nodiscard]] bool has_mirrors() const { return without_mirrors_ != nullptr; }

 private:
  repo::Repository& repository_;
  std::unique_ptr<repo::Repository> without_mirrors_;
};

// A view of a remote blob through which a layer can be opened with few requests. It caches the blob's first
// bytes, and a range at the blob's end that grows backwards as earlier bytes are read.
class IndexReader final : public layer::ByteSource {
 public:
  IndexReader(BlobSources& sources, const cache::Stub& stub)
      : sources_(sources),
        stub_(stub),
        size_bytes_(stub.blob_size_bytes),
        name_("blob " + stub.blob.to_string()),
        head_(std::min(size_bytes_, kHeadBytes)),
        lowest_bytes_(size_bytes_) {
    if (!head_.empty()) fetch(0, head_);
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return size_bytes_; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    if (offset_bytes + buffer.size() <= head_.size()) {
      std::copy_n(head_.begin() + static_cast<ptrdiff_t>(offset_bytes), buffer.size(), buffer.begin());
      return;
    }
    // Fetch without keeping: this is a large first block of a ZFile, or an index that is too large to hold.
    if (offset_bytes < head_.size() || size_bytes_ - offset_bytes > kMaxTailBytes) {
      return fetch(offset_bytes, buffer);
    }
    lowest_bytes_ = std::min(lowest_bytes_, offset_bytes);
    if (const uint64_t held_from = size_bytes_ - tail_.size(); offset_bytes < held_from) {
      const uint64_t from = offset_bytes - std::min(offset_bytes, kHeadBytes);
      std::vector<std::byte> more(held_from - from);
      fetch(from, more);
      tail_.insert(tail_.begin(), more.begin(), more.end());
    }
    std::copy_n(tail_.end() - static_cast<ptrdiff_t>(size_bytes_ - offset_bytes), buffer.size(),
                buffer.begin());
  }
  [[nodiscard]] uint64_t index_offset_bytes() const { return lowest_bytes_; }

 private:
  static constexpr uint64_t kHeadBytes = 8 * kKiB;
  static constexpr uint64_t kMaxTailBytes = 64 * kMiB;

  void fetch(uint64_t offset_bytes, MutableBytes buffer) const {
    sources_.read(stub_, {offset_bytes, buffer.size()}, repo::filling(buffer), {});
  }

  BlobSources& sources_;
  cache::Stub stub_;
  uint64_t size_bytes_;
  std::string name_;
  std::vector<std::byte> head_;
  mutable std::vector<std::byte> tail_;
  mutable uint64_t lowest_bytes_;
};

class StubWriter {
 public:
  StubWriter(store::Workspace& workspace, const PullSource& origin)
      : workspace_(workspace),
        origin_(origin),
        source_(source_of(origin.location, origin.network)),
        repository_(origin),
        sources_(workspace.store().root(), repository_) {}

  // Returns false if the layer cannot stay remote.
  bool add(const RemoteLayer& remote) {
    if (workspace_.lease_layer(remote.layer.digest)) return true;
    cache::Stub stub{
        .layer = remote.layer.digest,
        .layer_size_bytes = remote.layer.size_bytes,
        .blob = remote.blob,
        .blob_size_bytes = remote.blob_size_bytes,
        .server = server_of(origin_.location),
        .sources = {source_},
        .tail = remote.blob_size_bytes <= cache::kMaxSummedBlobBytes ? remote.tail : std::nullopt};
    stub.trusts_origin = !stub.tail && is_trusted_source(origin_.location);
    if (stub.trust() == cache::Trust::kNone) return false;
    const std::optional<cache::Stub> known = existing(stub.layer);
    if (known && !agree(*known, stub)) return false;
    if (known && known->sources.front() == source_ && known->trust() == stub.trust()) return true;
    try {
      read_index(stub);
    } catch (const Error&) {
      // This stub would be read only from the registry itself, which may be unreachable. Have the caller
      // download the whole layer, which can use a mirror.
      if (stub.trusts_origin && repository_.has_mirrors()) return false;
      throw;
    }
    return publish(stub);
  }

 private:
  // A later manifest must not replace the sums that an earlier one gave, nor take them away.
  static bool agree(const cache::Stub& known, const cache::Stub& later) {
    return known.cache_name() == later.cache_name() && known.blob_size_bytes == later.blob_size_bytes &&
           known.layer_size_bytes == later.layer_size_bytes && (!known.tail || known.tail == later.tail);
  }

  [[nodiscard]] std::optional<cache::Stub> existing(const Digest& layer) const {
    try {
      return cache::read_stub(workspace_.store().layer_path(layer));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDamaged) throw;
      return std::nullopt;
    }
  }

  void read_index(cache::Stub& stub) {
    const auto reader = std::make_shared<const IndexReader>(sources_, stub);
    layer::Layer::open(stub.layer == stub.blob ? layer::Blob::open(reader).contents : unpack(stub, reader));
    stub.index_offset_bytes = reader->index_offset_bytes();
    // Check that the stub can be decoded, so that an unreadable stub is never published.
    cache::Stub::decode(stub.encode(), reader->name());
  }

  // Writes the stub to the store. Returns false if a stub that disagrees with it is already there.
  [[nodiscard]] bool publish(cache::Stub stub) const {
    const store::Store& store = workspace_.store();
    const Path path = store.layer_path(stub.layer);
    const FileLock lock = store.lock_stubs();
    if (path_exists(path)) {
      if (!cache::is_stub(path)) return true;
      const std::optional<cache::Stub> known = existing(stub.layer);
      if (!known || !agree(*known, stub)) return false;
      for (const cache::BlobSource& source : known->sources) {
        if (source.location != source_.location && stub.sources.size() < kMaxSources) {
          stub.sources.push_back(source);
        }
      }
    }
    const Path draft = workspace_.folder() / random_hex(16);
    const UniqueFd file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0444);
    write_all(file.get(), as_bytes(stub.encode()), draft.native());
    sync_file(file.get(), draft.native());
    if (cache::is_stub(path)) {
      rename_path(draft, path);
    } else {
      // Another process may be publishing the real layer, which must not be replaced.
      link_or_copy(draft, path);
    }
    return true;
  }

  store::Workspace& workspace_;
  const PullSource& origin_;
  cache::BlobSource source_;
  OpenRepository repository_;
  PeerSources sources_;
};

}  // namespace

std::vector<RemoteLayer> add_remote_layers(store::Workspace& workspace, const PullSource& origin,
                                           const std::vector<RemoteLayer>& layers, Progress& progress) {
  StubWriter writer(workspace, origin);
  progress.begin("reading indexes", layers.size(), Progress::Unit::kItems);
  std::mutex mutex;  // the threads append to `to_download`
  std::vector<RemoteLayer> to_download;
  for_each_in_parallel(layers.size(), kParallelLayers, [&](size_t index, const std::stop_token&) {
    if (!writer.add(layers[index])) {
      const std::scoped_lock lock(mutex);
      to_download.push_back(layers[index]);
    }
    progress.advance(1);
  });
  sync_path(workspace.store().layers());
  return to_download;
}

}  // namespace aenv::lazy
