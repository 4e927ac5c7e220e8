#include "vm/ops/integrity.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/damage.h"
#include "base/file_identity.h"
#include "base/text.h"
#include "image/kernel/verification.h"
#include "storage/layer/crc32c.h"
#include "storage/layer/stack.h"
#include "vm/ops/pool_record.h"
#include "vm/model/owner_lock.h"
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

// The change time also shows a write whose modification time was set back. Linking changes it too, so it says
// something only while the file has a single name.
LayerSum sum_for(uint32_t crc32c, const FileIdentity& file) {
  return {crc32c, file.content_stamp(), file.links == 1 ? file.change_time : 0};
}

bool is_unchanged(const LayerSum& sum, const FileIdentity& file) {
  return sum.stamp == file.content_stamp() &&
         (sum.change_time == 0 || file.links > 1 || sum.change_time == file.change_time);
}

// The files that this process has read and found sound, so that the clones of one capture share one reading.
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
  std::mutex mutex_;
  std::set<LayerSum> sums_;
};

// What is wrong with an unpublished layer, if anything. Without `reread` it is not read. After reading, its
// sum is brought up to date.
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
  if (error.kind() == ErrorKind::kNotFound) return "is missing";
  if (error.error_number() != EIO) throw;
  store::mark_suspect(path);
  return "gives an I/O error";
}

void verify_own_layer(SealedLayer& layer, const LayerPlace& place, Reread reread) {
  if (layer.digest) return;
  if (const auto fault = find_fault(layer, place.path_of(layer), reread)) {
    fail(ErrorKind::kDamaged, "layer {} ({}) {}; `aenv-store fsck` shows what it affects", layer.file,
         layer.created_by, *fault);
  }
}

bool has_content_of(const Path& path, const layer::Stack& stack) try {
  const UniqueFd file = open_file(path, O_RDONLY);
  if (size_of(file.get(), path.native()) != stack.size_bytes()) return false;
  std::string found;
  std::string expected;
  for (uint64_t at = 0; at < stack.size_bytes() && found == expected; at += kBufferBytes) {
    found.resize(std::min<uint64_t>(kBufferBytes, stack.size_bytes() - at));
    expected.resize(found.size());
    pread_exact(file.get(), as_mutable_bytes(found), at, path.native());
    stack.read(at, as_mutable_bytes(expected));
  }
  return found == expected;
} catch (const Error& error) {
  if (error.error_number() != EIO && error.kind() != ErrorKind::kNotFound) throw;
  return false;
}

// The file has no sum of its own, so it is compared with the layers that it was made from, once.
void verify_flat_memory(const Path& path, const std::vector<Path>& layers) {
  const auto file = FileIdentity::of(path);
  const Path note = path.native() + ".verified";
  const auto is_noted = [&] { return read_file_if_exists(note) == file->content_stamp(); };
  if (!file || is_noted()) return;
  const FileLock lock = FileLock::acquire(path.native() + ".lock", LockMode::kExclusive);
  if (is_noted()) return;
  if (!has_content_of(path, layer::Stack::open(layers))) return remove_tree(path);
  write_file_atomically(note, file->content_stamp(), Durability::kCrash);
}

// The record of a VM that is starting or running is not synced at every change.
bool may_be_emptied_by_power_cut(const VmFolder& folder) {
  return (has_owner(folder) || path_exists(folder.live())) &&
         all_zero(as_bytes(read_file_if_exists(folder.record_file()).value_or("")));
}

// What a VM that has ended needs is in the folders of its uppers, and a power cut may have taken the rest.
Chain own_layers_in_use(const VmFolder& folder) {
  const auto record = folder.observe();
  Chain layers = record && !has_ended(*record) ? record->checkpoint.all_layers() : Chain();
  std::erase_if(layers, [](const SealedLayer& layer) { return layer.digest.has_value(); });
  return layers;
}

void check_vm(const VmFolder& folder, bool read_layers, std::vector<store::Problem>& problems) {
  const std::vector<std::string> affects{"vm " + folder.path().filename().native().substr(0, 12)};
  try {
    if (may_be_emptied_by_power_cut(folder) || !folder.read()) return;
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return problems.push_back({folder.record_file(), error.what(), affects});
  }
  for (SealedLayer& layer : own_layers_in_use(folder)) {
    const Path path = folder.layers().path_of(layer);
    const auto fault = find_fault(layer, path, read_layers ? std::optional(Reread::kAlways) : std::nullopt);
    // A layer that has just been merged or published leaves the record before it leaves the folder.
    if (fault && std::ranges::count(own_layers_in_use(folder), layer.file, &SealedLayer::file) > 0)
      problems.push_back(
          {path, fmt::format("layer {} ({}) {}", layer.file, layer.created_by, *fault), affects});
  }
}

}  // namespace

void add_sums(Checkpoint& checkpoint, const LayerPlace& place) {
  checkpoint.for_each_layer([&](SealedLayer& layer) {
    const Path path = place.path_of(layer);
    const auto file = layer.digest ? std::nullopt : FileIdentity::of(path);
    if (!file) return;
    if (!layer.sum) {
      layer.sum = sum_for(crc32c_of(path), *file);
    } else if (layer.sum->stamp == file->content_stamp()) {
      // The block daemon has linked it since.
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

void verify_for_resume(const VmFolder& folder, VmRecord& record) {
  const LayerPlace place = folder.layers();
  bool learned = false;
  record.checkpoint.for_each_layer([&](SealedLayer& layer) {
    const std::optional<LayerSum> before = layer.sum;
    verify_own_layer(layer, place, Reread::kIfChanged);
    learned = learned || layer.sum != before;
  });
  verify_published_layers(record.checkpoint.all_layers(), place.store());
  if (learned) folder.write(record, Durability::kPowerCut);
}

void verify_for_start(const Checkpoint& checkpoint, const LayerPlace& place, const LaunchPlan& plan) {
  const Chain layers = checkpoint.all_layers();
  verify_own_layers(layers, place, Reread::kIfChanged);
  verify_published_layers(layers, place.store());
  if (checkpoint.needs_boot()) {
    kernel::verify_before_boot(place.store(), plan.kernel);
  } else if (plan.flat_memory_is_cached && !plan.use_fuse) {
    verify_flat_memory(plan.flat_memory, place.paths_of(checkpoint.memory));
  }
}

std::vector<store::Problem> find_vm_damage(const store::Store& store, bool read_layers) {
  std::vector<store::Problem> problems;
  for (const VmId& id : list_vm_ids(store)) check_vm({store, id}, read_layers, problems);
  for (const std::string& name : list_directory(store.root() / "pools")) {
    try {
      find_pool(store, percent_decode(name));
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      problems.push_back({store.root() / "pools" / name,
                          fmt::format("{}; delete its folder", error.what()),
                          {"pool " + percent_decode(name)}});
    }
  }
  return problems;
}

}  // namespace aenv::vm
