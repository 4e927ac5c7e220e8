#include "vm/supervisor/exports.h"

#include <sys/stat.h>

#include <utility>

#include "base/error.h"
#include "base/lock.h"
#include "storage/layer/import.h"
#include "vm/ops/deleted_data.h"
#include "vm/ops/transports.h"

namespace aenv::vm {
namespace {

constexpr uint64_t kMaxDeviceStateBytes = 64 * kMiB;
constexpr Milliseconds kQuickFlush{5};

void flatten(const layer::Stack& stack, const Path& path, Durability durability) {
  if (path_exists(path)) return;
  make_directories(path.parent_path());
  // Prevents clones that start together from each writing the file, and verify_flat_memory from checking or
  // removing the file meanwhile.
  const FileLock lock = FileLock::acquire(path.native() + ".lock", LockMode::kExclusive);
  if (path_exists(path)) return;
  AtomicFile file(path, 0444);
  ::fchmod(file.fd(), 0444);  // whatever the umask: root's VMMs run as other users
  layer::export_sparse(stack, {0, stack.size_bytes()}, file.fd(), path.native());
  file.commit(durability);
}

std::string read_device_state(const Checkpoint& checkpoint, const LayerPlace& place) {
  const layer::Stack stack = layer::Stack::open(place.paths_of(checkpoint.device_state));
  if (checkpoint.device_state_bytes > std::min(stack.size_bytes(), kMaxDeviceStateBytes)) {
    fail(ErrorCode::kDamaged, "the device state is not the size that its record says");
  }
  std::string state(checkpoint.device_state_bytes, '\0');
  stack.read(0, as_mutable_bytes(state));
  return state;
}

// Falls back to the transport `second` if no ublk device is free. Some kernels allow only 64 ublk devices,
// and a host has room for more guests than that.
block::ExportInfo add_or_fall_back(const block::Client& client, block::ExportRequest request,
                                   block::Transport second) {
  try {
    return client.add(request);
  } catch (const Error& error) {
    if (request.transport != block::Transport::kUblk || error.code() != ErrorCode::kNoFreeDevice ||
        block::why_unavailable(second)) {
      throw;
    }
  }
  request.transport = second;
  return client.add(request);
}

}  // namespace

Exports::Exports(const store::Store& store, VmFolder folder) : client_(store), folder_(std::move(folder)) {}

Exports::~Exports() {
  try {
    client_.release(holder_);
  } catch (const std::exception&) {
    // The daemon releases the exports anyway when this process ends.
  }
}

std::vector<vmm::Disk> Exports::add_disks(Checkpoint& checkpoint,
                                          std::map<std::string, std::string>& runtime) {
  block::Transport transport = disk_transport(checkpoint.machine);
  std::vector<vmm::Disk> disks;
  for (DiskState& disk : checkpoint.disks) {
    const block::ExportInfo info = add_or_fall_back(client_,
                                                    {.layers = folder_.layers().paths_of(disk.layers),
                                                     .upper_folder = folder_.upper(disks.size()),
                                                     .transport = transport,
                                                     .holder = holder_,
                                                     .size_bytes = disk.size_bytes},
                                                    fallback_disk_transport(checkpoint.machine));
    transport = info.transport;
    disk.size_bytes = info.size_bytes;
    disks_.push_back({.export_id = info.id});
    if (transport == block::Transport::kUblk) disks_.back().device = info.location;
    disks.push_back(transport == block::Transport::kNbd
                        ? vmm::Disk{std::filesystem::canonical(info.nbd_socket), info.nbd_name}
                        : vmm::Disk{info.location});
  }
  runtime["disk_export"] = to_string(transport);
  return disks;
}

vmm::Restore Exports::add_memory(const Checkpoint& checkpoint, const LaunchPlan& plan,
                                 std::map<std::string, std::string>& runtime) {
  const std::vector<Path> layers = folder_.layers().paths_of(checkpoint.memory);
  vmm::Restore restore{.device_state = read_device_state(checkpoint, folder_.layers())};
  uint64_t size_bytes = 0;
  auto transport = memory_transport(checkpoint.machine, plan);
  if (transport) {
    const block::ExportInfo info = add_or_fall_back(
        client_, {.layers = layers, .transport = *transport, .holder = holder_, .use = block::Use::kMemory},
        block::Transport::kFuse);
    transport = info.transport;
    restore.memory = info.location;
    size_bytes = info.size_bytes;
  } else {
    flatten(layer::Stack::open(layers), plan.flat_memory,
            plan.flat_memory_is_cached ? Durability::kPowerCut : Durability::kCrash);
    restore.memory = plan.flat_memory;
    restore.memory_is_plain_file = true;
    size_bytes = size_of(plan.flat_memory);
  }
  if (size_bytes != checkpoint.machine.memory_bytes) {
    fail(ErrorCode::kDamaged, "the memory layers are not the size that their record says");
  }
  runtime["memory_export"] = transport ? to_string(*transport) : "file";
  return restore;
}

void Exports::trim(size_t slot, const std::function<UniqueFd()>& connect_agent) const {
  const Disk& disk = disks_.at(slot);
  // Write out the host's page cache first. Otherwise old writes would reach the daemon during the trim, and
  // the daemon would take them for new writes and keep their blocks.
  if (disk.device) {
    ::sync_file_range(open_file(*disk.device, O_RDONLY).get(), 0, 0,
                      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  }
  trim_running_disk(client_, disk.export_id, slot, connect_agent);
}

void Exports::flush_ahead() const {
  // Each round flushes what was written during the previous round. Once a round takes more than half as long
  // as the previous one, more rounds would gain nothing.
  for (Clock::duration before = Clock::duration::max();;) {
    const Clock::time_point start = Clock::now();
    for (const Disk& disk : disks_) {
      try {
        client_.flush(disk.export_id);
      } catch (const Error&) {
        // The guest hears of the failure at its own next flush, and a snapshot may yet save its data.
      }
    }
    const Clock::duration taken = Clock::now() - start;
    if (taken <= kQuickFlush || taken > std::exchange(before, taken) / 2) return;
  }
}

void Exports::prepare_cut(const std::string& created_by) {
  for (Disk& disk : disks_) disk.next_layer = folder_.layers().new_layer(created_by);
}

void Exports::cut() {
  for (Disk& disk : disks_) {
    disk.cut_begun = true;
    disk.pending = client_.begin_restack(disk.export_id, folder_.layers().path_of(disk.next_layer));
  }
}

void Exports::finish_cut(Checkpoint& checkpoint) {
  for (size_t slot = 0; slot < disks_.size(); ++slot) {
    Disk& disk = disks_[slot];
    if (!disk.cut_begun) continue;
    const Path path = folder_.layers().path_of(disk.next_layer);
    auto pending = std::exchange(disk.pending, std::nullopt);
    if (pending ? pending->wait() : path_exists(path) && client_.restack(disk.export_id, path)) {
      disk.next_layer.size_bytes = size_of(path);
      checkpoint.disks[slot].layers.push_back(disk.next_layer);
    }
    disk.cut_begun = false;
  }
}

void Exports::rebase(size_t slot, const Chain& layers) const {
  client_.rebase(disks_.at(slot).export_id, folder_.layers().paths_of(layers));
}

}  // namespace aenv::vm
