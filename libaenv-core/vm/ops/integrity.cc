#include "vm/ops/integrity.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/damage.h"
#include "base/file_identity.h"
#include "base/text.h"
#include "image/kernel/verification.h"
#include "storage/layer/stack.h"
#include "storage/store/verification.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/pool_record.h"

namespace aenv::vm {
namespace {

constexpr size_t kBufferBytes = 256 * kKiB;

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
  if (error.error_number() != EIO && error.code() != ErrorCode::kNotFound) throw;
  return false;
}

// The flat memory file has no checksum, so it is compared with the layers that it was made from. A
// ".verified" file notes the success, so that the comparison is made only once.
void verify_flat_memory(const Path& path, const std::vector<Path>& layers) {
  const auto file = FileIdentity::of(path);
  const Path note = path.native() + ".verified";
  const auto is_noted = [&] { return read_file_if_exists(note) == file->content_stamp(); };
  if (!file || is_noted()) return;
  // Prevents concurrent starts from each comparing the file, or removing one that a supervisor has just
  // rewritten.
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

// Returns the unpublished layers that the VM uses. A VM that has ended uses none: all that it needs is in the
// folders of its uppers, and a power cut may have destroyed its other layer files.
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
    // The layer may have just been merged or published, and its file deleted. The record is updated before
    // such a deletion, so the fault counts only if the record still lists the layer.
    if (fault && std::ranges::count(own_layers_in_use(folder), layer.file, &SealedLayer::file) > 0)
      problems.push_back(
          {path, fmt::format("layer {} ({}) {}", layer.file, layer.created_by, *fault), affects});
  }
}

}  // namespace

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
