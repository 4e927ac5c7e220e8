#include "image/oci/pull.h"

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/units.h"
#include "image/ext4/format.h"
#include "image/lazy/trace.h"
#include "image/oci/convert.h"
#include "image/oci/hints.h"
#include "image/oci/image_config.h"
#include "image/oci/native.h"
#include "image/oci/published.h"
#include "image/oci/source.h"
#include "image/oci/trace_layer.h"
#include "storage/cache/stub.h"
#include "storage/layer/stack.h"
#include "storage/store/catalog.h"

namespace aenv::image {
namespace {

constexpr int kMaxIndexDepth = 8;

class Puller {
 public:
  Puller(store::Workspace& workspace, ImageSource source, const PullOptions& options, Progress& progress)
      : workspace_(workspace), source_(std::move(source)), options_(options), progress_(progress) {}

  store::RecordId run() {
    if (source_.stated_digest) {
      if (const auto id = find_pulled(*source_.stated_digest)) return *id;
    }
    manifest_ = source_.fetch_manifest();
    const Digest digest = sha256(manifest_);
    if (digest != source_.stated_digest) {
      if (const auto id = find_pulled(digest)) return *id;
    }
    const store::RecordId id = pull_manifest(choose_manifest());
    save_hint(workspace_.store(), HintKind::kPulled, request_key(digest), {id});
    return id;
  }

 private:
  [[nodiscard]] repo::Platform platform() const { return options_.platform.value_or(repo::Platform::host()); }

  // The key under which a pull's result is cached. It covers all that can change the result. It includes the
  // location, because a pull from a new one adds a source for the remote layers.
  [[nodiscard]] Digest request_key(const Digest& manifest) const {
    return sha256(fmt::format("{} {} {} {} {} {}", kConverterVersion, manifest.hex(),
                              source_.location ? source_.location->encode() : "", platform().to_string(),
                              options_.platform.has_value(), options_.disk_size_bytes.value_or(0)));
  }

  std::optional<store::RecordId> find_pulled(const Digest& manifest) {
    const auto hint = find_hint(workspace_.store(), HintKind::kPulled, request_key(manifest));
    return hint && lease_if_whole(hint->result) ? std::optional(hint->result) : std::nullopt;
  }

  bool lease_if_whole(const store::RecordId& id) {
    workspace_.lease({&id, 1});
    const auto record = store::find_record(workspace_.store(), id);
    if (!record) return false;
    for (const store::LayerRef& layer : record->all_layers()) {
      const bool local = workspace_.lease_layer(layer.digest);
      if (!local && (!may_stay_remote() || !has_sound_stub(layer.digest))) return false;
    }
    store::mark_used(workspace_.store(), id);
    // A pull that was killed may have left these folders unsynced.
    const store::Store& store = workspace_.store();
    for (const Path& folder : {store.layers(), record->is_snapshot() ? store.snapshots() : store.images()})
      sync_path(folder);
    return true;
  }

  [[nodiscard]] bool may_stay_remote() const { return source_.location && !options_.eager; }

  [[nodiscard]] bool has_sound_stub(const Digest& layer) const {
    try {
      const std::optional<cache::Stub> stub = cache::read_stub(workspace_.store().layer_path(layer));
      return stub && stub->trust() != cache::Trust::kNone;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDamaged) throw;
      return false;
    }
  }

  repo::Manifest choose_manifest() {
    repo::Manifest manifest = repo::parse_manifest(manifest_);
    for (int depth = 0; !manifest.config; ++depth) {
      if (depth == kMaxIndexDepth)
        fail(ErrorCode::kDamaged, "indexes are nested over {} deep", kMaxIndexDepth);
      const Digest chosen = repo::choose_platform(manifest.manifests, platform()).digest;
      manifest = repo::parse_manifest(repo::fetch_manifest(*source_.repository, chosen));
    }
    return manifest;
  }

  void check_platform(const repo::Platform& built_for) {
    // An image's own configuration often leaves out the variant, and sometimes everything.
    const repo::Platform wanted{platform().os, platform().architecture};
    if (built_for.architecture.empty() || built_for.os.empty() || wanted.accepts(built_for)) return;
    const std::string mismatch =
        fmt::format("the image is for {}, not {}", printable(built_for.to_string()), wanted.to_string());
    if (options_.platform) throw Error(ErrorCode::kNotFound, mismatch);
    progress_.warn(mismatch + ", so its programs will not run on this host");
  }

  store::RecordId pull_manifest(const repo::Manifest& manifest) {
    const repo::Descriptor& config_blob = manifest.config.value();
    const bool snapshot = is_snapshot(manifest);
    if (!snapshot && !repo::is_image_config(config_blob)) {
      fail(ErrorCode::kDamaged, "it is not an image but an artifact of the type {}",
           printable(config_blob.media_type));
    }
    store::Record record{.origin = {timestamp_now(), source_.description, sha256(manifest_)}};
    record.oci_config = with_context("the image's configuration", [&] {
      return repo::fetch_small_blob(*source_.repository, config_blob, repo::kMaxConfigBytes);
    });
    const ImageConfig config = ImageConfig::parse(record.oci_config);
    check_platform(config.platform);
    std::vector<repo::Descriptor> blobs = manifest.layers;
    std::optional<repo::Descriptor> trace;
    if (!blobs.empty() && form_of(blobs.back()) == LayerForm::kAcceleration) {
      trace = blobs.back();
      blobs.pop_back();
    }
    if (const auto text = embedded_record(record.oci_config, blobs, record.origin)) {
      return with_trace(pull_record(*text, blobs), trace);
    }
    if (snapshot) fail(ErrorCode::kDamaged, "the snapshot's record does not match its manifest");
    record.defaults = config.defaults;
    const DiskLayers disk = find_disk_layers(*source_.repository, manifest.layers, config);
    return with_trace(pull_image(std::move(record), disk), disk.native ? trace : std::nullopt);
  }

  // Pulls a record that aenv-push wrote, which keeps its ID.
  store::RecordId pull_record(const std::string& text, const std::vector<repo::Descriptor>& blobs) {
    const store::Record record = store::decode_record(text);
    check_size_option(record.disk_size_bytes);
    std::vector<lazy::RemoteLayer> layers;
    for (const store::LayerRef& layer : record.all_layers()) {
      const repo::Descriptor& blob = blobs[layers.size()];
      layers.push_back({layer, blob.digest, blob.size_bytes, tail_of(blob)});
    }
    fetch_native(layers);
    return workspace_.publish_record_text(text);
  }

  store::RecordId pull_image(store::Record record, const DiskLayers& disk) {
    if (disk.native) {
      // What is inside these blobs cannot be known without downloading them, so each is stored as it is.
      std::vector<lazy::RemoteLayer> layers;
      for (const DiskLayer& layer : disk.layers) {
        record.disk.push_back({layer.blob.digest, layer.blob.size_bytes});
        layers.push_back({record.disk.back(), layer.blob.digest, layer.blob.size_bytes});
      }
      fetch_native(layers);
      record.disk_size_bytes =
          layer::Stack::open(store::layer_paths(workspace_.store(), record.disk)).size_bytes();
      if (record.disk_size_bytes == 0) fail(ErrorCode::kDamaged, "none of its layers gives the disk a size");
      check_size_option(record.disk_size_bytes);
    } else {
      record.disk_size_bytes = options_.disk_size_bytes.value_or(kDefaultDiskBytes);
      record.disk =
          convert_layers(workspace_, *source_.repository, disk.layers, record.disk_size_bytes, progress_);
    }
    for (size_t i = 0; i < disk.layers.size(); ++i) {
      const repo::Descriptor& blob = disk.layers[i].blob;
      record.disk[i].created_by = disk.layers[i].step;
      record.origin.blobs.push_back({record.disk[i].digest, blob.digest, blob.size_bytes, blob.media_type});
    }
    return workspace_.publish_record(record);
  }

  void fetch_native(const std::vector<lazy::RemoteLayer>& layers) {
    if (!may_stay_remote()) return download_whole(workspace_, *source_.repository, layers, progress_);
    const std::vector<lazy::RemoteLayer> rest = lazy::add_remote_layers(
        workspace_, {*source_.repository, source_.location.value(), options_.network}, layers, progress_);
    if (!rest.empty()) download_whole(workspace_, *source_.repository, rest, progress_);
  }

  // A trace only makes starts faster, so a bad one is no reason to refuse the image.
  store::RecordId with_trace(const store::RecordId& id, const std::optional<repo::Descriptor>& layer) {
    try {
      if (layer) lazy::save_trace(workspace_.store(), id, fetch_trace(*source_.repository, *layer));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDamaged) throw;
      progress_.warn(fmt::format("ignoring the image's prefetch trace: {}", error.what()));
    }
    return id;
  }

  void check_size_option(uint64_t size_bytes) const {
    if (options_.disk_size_bytes.value_or(size_bytes) == size_bytes) return;
    fail(ErrorCode::kUsage, "it comes with a disk of {}, which --size cannot change",
         format_size(size_bytes));
  }

  store::Workspace& workspace_;
  ImageSource source_;
  std::string manifest_;  // the text of the manifest or the index; empty until it is needed
  const PullOptions& options_;
  Progress& progress_;
};

}  // namespace

uint64_t parse_disk_size(std::string_view text) {
  const uint64_t size_bytes = parse_size(text);
  if (size_bytes < kMinDiskBytes || size_bytes > kMaxDiskBytes) {
    fail(ErrorCode::kUsage, "a disk has from {} to {}", format_size(kMinDiskBytes),
         format_size(kMaxDiskBytes));
  }
  return round_up(size_bytes, kMiB);
}

store::RecordId pull(store::Workspace& workspace, const std::string& source, const PullOptions& options,
                     Progress& progress) {
  ImageSource opened = open_source(source, options.network, options.plain_http, workspace.folder());
  const store::RecordId id =
      with_context(source, [&] { return Puller(workspace, std::move(opened), options, progress).run(); });
  store::remember_source(workspace.store(), source, id);
  return id;
}

}  // namespace aenv::image
