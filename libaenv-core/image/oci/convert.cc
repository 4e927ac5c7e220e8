#include "image/oci/convert.h"

#include <future>

#include "base/error.h"
#include "base/reserve_guard.h"
#include "base/text.h"
#include "base/units.h"
#include "image/ext4/draft_layer.h"
#include "image/ext4/layer_device.h"
#include "image/oci/apply_layer.h"
#include "image/oci/downloads.h"
#include "image/oci/hints.h"
#include "image/oci/tar_reader.h"
#include "storage/layer/merge.h"
#include "storage/store/settings.h"

namespace aenv::image {
namespace {

// The most bytes that may follow the end of a tar archive. Usually there are only a few kilobytes of padding.
constexpr uint64_t kMaxTrailingBytes = 64 * kMiB;

// Reads what is left of a layer, and returns false if that is over kMaxTrailingBytes. The layer's digests are
// checked only when its end is reached.
bool read_to_the_end(ReadAhead& tar) {
  for (uint64_t count = 0; count <= kMaxTrailingBytes;) {
    const ByteView run = tar.next();
    if (run.empty()) return true;
    count += run.size();
  }
  return false;
}

// The largest uncompressed layer that is accepted. Even an archive of nothing but headers needs a good part
// of its size on the disk, so a much larger archive could not fit.
uint64_t max_tar_bytes(uint64_t disk_size_bytes) { return 4 * disk_size_bytes; }

void apply_blob(StreamPtr blob, const DiskLayer& layer, uint64_t limit_bytes, LayerDevice& device,
                Progress& progress) {
  blob = verified(std::move(blob), layer.blob.digest, "the blob");
  blob = observed(std::move(blob), [&](ByteView bytes) { progress.advance(bytes.size()); });
  const bool has_second_digest = layer.diff_id && layer.diff_id != layer.blob.digest;
  // If the blob's digest is the diff ID, the blob must be the uncompressed tar.
  ReadAhead tar(layer.diff_id == layer.blob.digest ? std::move(blob) : decompressed(std::move(blob)),
                has_second_digest ? digest_checker(*layer.diff_id, "the uncompressed layer") : nullptr);
  uint64_t tar_bytes = 0;
  bool stream_failed = false;
  try {
    TarReader archive([&] {
      stream_failed = true;
      const ByteView run = tar.next();
      stream_failed = false;
      if ((tar_bytes += run.size()) > limit_bytes) {
        fail(ErrorCode::kDamaged, "the layer expands to over {}, which is four times its disk",
             format_size(limit_bytes));
      }
      return run;
    });
    apply_layer(archive, device, progress);
  } catch (const Error& error) {
    // If the blob itself is damaged or cannot be read, that explains the bad archive, and has nothing to do
    // with the entry that was being read. Reading on throws the blob's own error in place of this one.
    if (stream_failed || error.code() == ErrorCode::kDamaged) read_to_the_end(tar);
    throw;
  }
  if (!read_to_the_end(tar)) {
    fail(ErrorCode::kDamaged, "over {} follows the end of the archive", format_size(kMaxTrailingBytes));
  }
}

// Builds a stack from the bottom up.
class Converter {
 public:
  Converter(store::Workspace& workspace, uint64_t disk_size_bytes, DiskReserve reserve)
      : workspace_(workspace),
        reserve_(reserve),
        disk_size_bytes_(disk_size_bytes),
        chain_(sha256(fmt::format("ext4 {} {}", kConverterVersion, disk_size_bytes))) {}

  // Takes the next layer from the store, if it was converted before. `content` identifies its tar.
  bool reuse(const Digest& content) {
    const Digest key = key_for(content);
    const auto hint = find_hint(workspace_.store(), HintKind::kConverted, key);
    const auto size_bytes = hint ? parse_unsigned(hint->detail) : std::nullopt;
    if (!hint || !size_bytes || !workspace_.lease_layer(hint->result)) return false;
    push(key, {workspace_.store().layer_path(hint->result), hint->result}, *size_bytes);
    return true;
  }

  void convert(const Digest& content, const std::function<void(LayerDevice&)>& apply) {
    const Digest key = key_for(content);
    while (below_.layers().size() < files_.size()) {
      below_ = below_.with(layer::Layer::open(files_[below_.layers().size()]));
    }
    DraftLayer draft(workspace_);
    layer::LayerWriter writer(draft.fd(), DraftLayer::kName,
                              {.virtual_size_bytes = disk_size_bytes_,
                               .uuid = uuid_for(key),
                               .parent_uuid = layers_.empty() ? layer::Uuid() : uuid_for(chain_),
                               .on_bytes = draft_writer_hook(draft)});
    LayerDevice device(below_, writer, workspace_.folder());
    if (layers_.empty()) format_ext4(device, disk_size_bytes_);
    apply(device);
    device.finish();
    writer.seal();

    const store::NewLayer made = without_garbage(draft.finish());
    const uint64_t size_bytes = size_of(made.file);
    push(key, made, size_bytes);
    // The sync runs while the next layer is converted.
    wait_for_publishing();
    publishing_ = std::async(std::launch::async, [this, key, made, size_bytes] {
      workspace_.publish_layers({&made, 1});
      save_hint(workspace_.store(), HintKind::kConverted, key, {made.digest, std::to_string(size_bytes)});
    });
  }

  store::LayerList finish() {
    wait_for_publishing();
    return layers_;
  }

 private:
  static layer::Uuid uuid_for(const Digest& key) { return layer::Uuid::parse(key.hex().substr(0, 32)); }

  // The function that a LayerWriter calls before it writes bytes to a draft. It keeps the disk's reserve
  // free, and hashes the bytes.
  [[nodiscard]] std::function<void(ByteView)> draft_writer_hook(DraftLayer& draft) const {
    return [&draft, guard = ReserveGuard(reserve_, draft.fd())](ByteView bytes) mutable {
      guard.admit(bytes.size());
      draft.note(bytes);
    };
  }

  // The cache key of the next layer. It covers the options, every tar so far, and the digest of the layer
  // below.
  [[nodiscard]] Digest key_for(const Digest& content) const {
    return sha256(chain_.hex() + (layers_.empty() ? "" : layers_.back().digest.hex()) + content.hex());
  }

  void push(const Digest& key, const store::NewLayer& layer, uint64_t size_bytes) {
    chain_ = key;
    layers_.push_back({layer.digest, size_bytes});
    files_.push_back(layer.file);
  }

  // An archive that has one path twice leaves the first file's content in the layer as garbage. Such a layer
  // is rewritten without it.
  store::NewLayer without_garbage(const store::NewLayer& made) {
    const layer::Layer sealed = layer::Layer::open(made.file);
    if (layer::kHeaderBytes + sealed.data_bytes() == sealed.trailer().index_offset_bytes) return made;
    DraftLayer draft(workspace_);
    layer::merge(layer::Stack({sealed}), draft.fd(), DraftLayer::kName, no_progress(),
                 draft_writer_hook(draft));
    remove_tree(made.file);
    return draft.finish();
  }

  void wait_for_publishing() {
    if (publishing_.valid()) publishing_.get();
  }

  store::Workspace& workspace_;
  const DiskReserve reserve_;
  const uint64_t disk_size_bytes_;
  Digest chain_;  // the key of the top layer
  store::LayerList layers_;
  std::vector<Path> files_;
  // The stack of the first few of files_. They are opened only when a layer above them has to be converted.
  layer::Stack below_;
  std::future<void> publishing_;
};

}  // namespace

store::LayerList convert_layers(store::Workspace& workspace, repo::Repository& repository,
                                const std::vector<DiskLayer>& layers, uint64_t disk_size_bytes,
                                Progress& progress) {
  const DiskReserve reserve = DiskReserve::from(store::Settings::load(workspace.store()));
  Converter converter(workspace, disk_size_bytes, reserve);
  if (layers.empty() && !converter.reuse(Digest())) converter.convert(Digest(), [](LayerDevice&) {});

  const auto content_of = [](const DiskLayer& layer) {
    return layer.diff_id.value_or(sha256(layer.blob.digest.to_string()));
  };
  auto next = layers.begin();
  while (next != layers.end() && converter.reuse(content_of(*next))) ++next;

  std::vector<repo::Descriptor> blobs;
  uint64_t total_bytes = 0;
  for (auto layer = next; layer != layers.end(); ++layer) {
    if (layer->blob.size_bytes > max_tar_bytes(disk_size_bytes)) fail_disk_full("blocks");
    blobs.push_back(layer->blob);
    total_bytes += layer->blob.size_bytes;
  }
  progress.begin("pulling", total_bytes, Progress::Unit::kBytes);
  Downloads downloads(repository, blobs, workspace.folder(), reserve);
  for (; next != layers.end(); ++next) {
    with_context("layer " + next->blob.digest.to_string(), [&] {
      converter.convert(content_of(*next), [&](LayerDevice& device) {
        apply_blob(downloads.open(next->blob), *next, max_tar_bytes(disk_size_bytes), device, progress);
      });
    });
  }
  return converter.finish();
}

}  // namespace aenv::image
