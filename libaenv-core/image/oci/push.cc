#include "image/oci/push.h"

#include <atomic>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "base/sha256.h"
#include "image/ext4/scratch_file.h"
#include "image/lazy/chunk_sums.h"
#include "image/lazy/trace.h"
#include "image/oci/hints.h"
#include "image/oci/published.h"
#include "image/oci/trace_layer.h"
#include "storage/cache/stub.h"
#include "storage/layer/blob.h"
#include "storage/layer/compress.h"
#include "storage/layer/remote_layer.h"
#include "storage/store/catalog.h"

namespace aenv::image {
namespace {

constexpr size_t kParallelUploads = 3;
constexpr uint64_t kMaxAheadBytes = 2 * kGiB;

// A Progress that forwards `advance` to a larger step's Progress and ignores `begin`, so that a callee does
// not start a step of its own.
class PartOfStep final : public Progress {
 public:
  explicit PartOfStep(Progress& whole) : whole_(whole) {}
  void advance(uint64_t amount) override { whole_.advance(amount); }

 private:
  Progress& whole_;
};

// Hashes the source, and passes its bytes to `also` as well.
Digest digest_of(const layer::ByteSource& source, const repo::Sink& also) {
  Sha256 hash;
  std::vector<std::byte> buffer(kMiB);
  for (uint64_t at = 0; at < source.size_bytes(); at += buffer.size()) {
    const MutableBytes part(buffer.data(), std::min<uint64_t>(buffer.size(), source.size_bytes() - at));
    source.read(at, part);
    hash.update(part);
    also(part);
  }
  return hash.finish();
}

class Pusher {
 public:
  Pusher(store::Workspace& workspace, repo::SharedRepository& repository, Progress& progress)
      : workspace_(workspace), upload_(repository.start_upload()), progress_(progress) {}

  PushResult run(const std::string& record_text, const std::optional<std::string>& trace,
                 const std::string& name) {
    const store::Record record = store::decode_record(record_text);
    const std::optional<std::string> packed_trace = trace ? std::optional(pack_trace(*trace)) : std::nullopt;
    list_layers(record.all_layers());
    for_each_layer([&](Outgoing& layer) { identify(layer); });

    // Some object stores allow only one write per second to a key, and each change of our claim
    // (repo/claim.h) is such a write. All the blobs that are known by now are therefore claimed at once.
    std::vector<Digest> expected;
    for (const auto& entry : layers_) {
      if (entry.second.blob) expected.push_back(entry.second.blob->digest);
    }
    if (expected.size() == layers_.size())
      expect_index(describe(record_text, record, packed_trace), expected);
    if (!expected.empty()) upload_->expect(expected);
    for_each_layer([&](Outgoing& layer) { send(layer); });

    const Index index = describe(record_text, record, packed_trace);
    expect_index(index, expected);
    upload_->expect(expected);
    if (packed_trace)
      send_if_missing(index.manifest.layers.back(), make_memory_file("trace", as_bytes(*packed_trace)).get());
    send_if_missing(index.manifest.config.value(),
                    make_memory_file("configuration", as_bytes(index.config)).get());
    result_.manifest = commit(name, index);
    return result_;
  }

 private:
  struct Outgoing {
    store::LayerRef layer;
    std::optional<cache::Stub> stub;
    std::optional<BlobHint> blob;  // the blob that holds the layer, once that is known
    UniqueFd file;                 // the blob, if this push has made it and not yet sent it
  };
  // The configuration and the manifest, which list the layers' blobs.
  struct Index {
    std::string config;
    repo::Manifest manifest;
    std::string text;  // of the manifest
  };

  void list_layers(const store::LayerList& layers) {
    workspace_.lease_layers(layers);
    uint64_t total_bytes = 0;
    for (const store::LayerRef& layer : layers) {
      if (layers_.emplace(layer.digest, Outgoing{layer}).second) total_bytes += layer.size_bytes;
    }
    result_.layers = layers_.size();
    progress_.begin("pushing", total_bytes, Progress::Unit::kBytes);
  }

  void for_each_layer(const std::function<void(Outgoing&)>& work) {
    std::vector<Outgoing*> all;
    for (auto& entry : layers_) all.push_back(&entry.second);
    for_each_in_parallel(all.size(), kParallelUploads, [&](size_t i, const std::stop_token&) {
      with_context("layer " + all[i]->layer.digest.to_string(), [&] { work(*all[i]); });
    });
  }

  [[nodiscard]] Index describe(const std::string& record_text, const store::Record& record,
                               const std::optional<std::string>& packed_trace) const {
    std::vector<repo::Descriptor> blobs;
    for (const store::LayerRef& layer : record.all_layers()) {
      const Outgoing& outgoing = layers_.at(layer.digest);
      blobs.push_back(describe_blob(outgoing.blob.value(), outgoing.layer));
    }
    if (packed_trace) blobs.push_back(describe_trace_layer(*packed_trace));
    Index index{.config = encode_config(record_text, blobs)};
    index.manifest = make_manifest(record, index.config, blobs);
    index.text = repo::encode_manifest(index.manifest);
    return index;
  }

  // Returns the digest of the manifest that the repository has taken.
  Digest commit(const std::string& name, const Index& index) {
    try {
      upload_->commit(name, index.text);
      return sha256(index.text);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kManifestRefused || !is_snapshot(index.manifest)) throw;
    }
    const std::string text = repo::encode_manifest(with_standard_types(index.manifest));
    upload_->commit(name, text);
    return sha256(text);
  }

  static void expect_index(const Index& index, std::vector<Digest>& expected) {
    for (const repo::Descriptor& blob : index.manifest.layers) expected.push_back(blob.digest);
    expected.push_back(index.manifest.config.value().digest);
    expected.push_back(sha256(index.text));
  }

  // Finds out which blob holds a layer. For a new layer only compressing it tells the blob's digest. Up to
  // kMaxAheadBytes of layers are compressed now into scratch files, and the rest just before each is sent.
  void identify(Outgoing& layer) {
    layer.stub = cache::read_stub(workspace_.store().layer_path(layer.layer.digest));
    layer.blob = layer.stub ? BlobHint{layer.stub->blob, layer.stub->blob_size_bytes, layer.stub->tail}
                            : find_blob_hint(workspace_.store(), layer.layer.digest);
    const uint64_t size_bytes = layer.layer.size_bytes;
    if (!layer.blob && size_bytes <= kMaxAheadBytes && (ahead_bytes_ += size_bytes) <= kMaxAheadBytes)
      prepare(layer);
  }

  void prepare(Outgoing& layer) {
    const Path path = workspace_.store().layer_path(layer.layer.digest);
    layer.file = open_scratch_file(workspace_.folder());
    layer.blob =
        make_blob(layer::Blob::open(layer::open_stored(path)), layer.layer, layer.stub, layer.file.get());
    if (!layer.stub) save_blob_hint(workspace_.store(), layer.layer.digest, *layer.blob);
  }

  void send(Outgoing& layer) {
    if (!layer.file) {
      if (layer.blob && upload_->has_blob(describe_blob(*layer.blob, layer.layer)))
        return progress_.advance(layer.layer.size_bytes);
      prepare(layer);
    }
    const UniqueFd file = std::move(layer.file);
    if (!send_if_missing(describe_blob(layer.blob.value(), layer.layer), file.get())) return;
    const std::lock_guard lock(mutex_);
    ++result_.sent_layers;
    result_.sent_bytes += layer.blob.value().size_bytes;
  }

  // Writes a layer's blob to `fd`. The layer is compressed, unless it is already stored as a blob, as remote
  // layers and those of other converters are.
  BlobHint make_blob(const layer::Blob& source, const store::LayerRef& layer,
                     const std::optional<cache::Stub>& stub, int fd) {
    const bool as_it_is = source.zfile || source.tar_payload;
    // A layer that is damaged on this host must not replace a good copy in the repository.
    const Digest stored = digest_of(*source.stored, [&](ByteView bytes) {
      if (as_it_is) write_all(fd, bytes, kScratchFileName);
    });
    if (stored != layer.digest && (!stub || stored != stub->blob)) {
      fail(ErrorCode::kDamaged, "it is damaged {}",
           stub ? "where it was pulled from" : "in the store; run aenv-store fsck");
    }
    if (as_it_is) {
      progress_.advance(layer.size_bytes);
      return {stored, source.stored->size_bytes(), stub ? stub->tail : std::nullopt};
    }
    PartOfStep part(progress_);
    const uint64_t size_bytes = layer::compress(*source.contents, fd, kScratchFileName, {.tar = true}, part);
    const lazy::SummedBlob summed = lazy::append_chunk_sums(fd, size_bytes, kScratchFileName);
    return {summed.digest, summed.size_bytes, summed.tail};
  }

  bool send_if_missing(const repo::Descriptor& blob, int fd) {
    if (upload_->has_blob(blob)) return false;
    upload_->put_blob(blob, fd);
    return true;
  }

  store::Workspace& workspace_;
  std::unique_ptr<repo::Upload> upload_;
  Progress& progress_;
  std::map<Digest, Outgoing> layers_;
  std::atomic<uint64_t> ahead_bytes_ = 0;
  // Guards the counts in result_, which the parallel uploads add to.
  std::mutex mutex_;
  PushResult result_;
};

}  // namespace

PushResult push(store::Workspace& workspace, const store::RecordId& id, repo::SharedRepository& repository,
                const std::string& name, Progress& progress) {
  workspace.lease({&id, 1});
  const auto file = store::find_record_file(workspace.store(), id);
  if (!file) fail(ErrorCode::kNotFound, "{} has just been removed", id.short_hex());
  // The record's text is pushed as it is, since it may have fields that this version does not know.
  const std::string text = read_file(*file);
  return Pusher(workspace, repository, progress).run(text, lazy::load_trace(workspace.store(), id), name);
}

}  // namespace aenv::image
