#include "vm/model/layer_sums.h"

#include <mutex>
#include <set>

#include "base/file_identity.h"
#include "storage/layer/crc32c.h"
#include "storage/store/verification.h"

namespace aenv::vm {
namespace {

constexpr size_t kBufferBytes = 256 * kKiB;

uint32_t crc32c_of(const Path& path) {
  const UniqueFd file = open_file(path, O_RDONLY);
  std::vector<std::byte> buffer(kBufferBytes);
  uint32_t crc = ~0U;
  while (const size_t count = read_some(file.get(), buffer, path.native()))
    crc = layer::raw_crc32c(crc, {buffer.data(), count});
  return ~crc;
}

// The change time (ctime) reveals a write even if the modification time was set back afterwards. Making a
// hard link also alters the change time, so it is recorded only while the file has a single link.
LayerSum sum_for(uint32_t crc32c, const FileIdentity& file) {
  return {crc32c, {file.content_stamp(), file.links == 1 ? file.change_time : 0}};
}

bool is_unchanged(const LayerSum& sum, const FileIdentity& file) {
  return sum.verified.stamp == file.content_stamp() &&
         (sum.verified.change_time == 0 || file.links > 1 || sum.verified.change_time == file.change_time);
}

// The files that this process has read and found sound, so that a layer is read only once when many clones
// start from it.
class SoundFiles {
 public:
  bool contains(const LayerSum& sum) {
    const std::scoped_lock lock(mutex_);
    return sums_.contains(sum);
  }
  void add(const LayerSum& sum) {
    constexpr size_t kMaxRemembered = 4096;
    const std::scoped_lock lock(mutex_);
    if (sums_.size() == kMaxRemembered) sums_.clear();
    sums_.insert(sum);
  }

 private:
  // Prevents races on `sums_` between a server's threads that start VMs at once.
  std::mutex mutex_;
  std::set<LayerSum> sums_;
};

}  // namespace

std::optional<std::string> find_fault(SealedLayer& layer, const Path& path,
                                      std::optional<Reread> reread) try {
  static SoundFiles sound_files;
  const auto file = FileIdentity::of(path);
  if (!file) return "is missing";
  if (file->size_bytes != layer.size_bytes)
    return fmt::format("has {} bytes instead of {}", file->size_bytes, layer.size_bytes);
  if (!layer.sum || !reread) return std::nullopt;
  const LayerSum now = sum_for(layer.sum->crc32c, *file);
  if (reread == Reread::kIfChanged && is_unchanged(*layer.sum, *file)) return std::nullopt;
  if (reread == Reread::kAlways || !sound_files.contains(now)) {
    if (crc32c_of(path) != now.crc32c) {
      store::mark_suspect(path);
      return "does not match its checksum";
    }
    sound_files.add(now);
  }
  layer.sum = now;
  return std::nullopt;
} catch (const Error& error) {
  if (error.code() == ErrorCode::kNotFound) return "is missing";
  if (error.error_number() != EIO) throw;
  store::mark_suspect(path);
  return "gives an I/O error";
}

void verify_own_layer(SealedLayer& layer, const LayerPlace& place, Reread reread) {
  if (layer.digest) return;
  if (const auto fault = find_fault(layer, place.path_of(layer), reread)) {
    fail(ErrorCode::kDamaged, "layer {} ({}) {}; `aenv-store fsck` shows what it affects", layer.file,
         layer.created_by, *fault);
  }
}

void add_sums(Checkpoint& checkpoint, const LayerPlace& place) {
  checkpoint.for_each_layer([&](SealedLayer& layer) {
    const Path path = place.path_of(layer);
    const auto file = layer.digest ? std::nullopt : FileIdentity::of(path);
    if (!file) return;
    if (!layer.sum) {
      layer.sum = sum_for(crc32c_of(path), *file);
    } else if (layer.sum->verified.stamp == file->content_stamp()) {
      // The content is the same, but the block daemon has linked the file since, which altered its change
      // time.
      layer.sum = sum_for(layer.sum->crc32c, *file);
    }
  });
}

void verify_own_layers(const Chain& chain, const LayerPlace& place, Reread reread) {
  for (SealedLayer layer : chain) verify_own_layer(layer, place, reread);
}

void verify_published_layers(const Chain& chain, const store::Store& store) {
  std::vector<Digest> digests;
  for (const SealedLayer& layer : chain) {
    if (layer.digest) digests.push_back(*layer.digest);
  }
  store::verify_layers(store, digests);
}

}  // namespace aenv::vm
