#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "base/process.h"
#include "storage/layer/writer.h"
#include "storage/store/record.h"
#include "vmm/confinement.h"
#include "vmm/program.h"

namespace aenv::vmm {

// The root's slot, and spares for drives: a restore cannot add hardware.
constexpr size_t kDiskSlots = 5;

struct Disk {
  Path path;  // a file or device, or else an NBD socket
  std::optional<std::string> nbd_name;
};

// For each of a VM's disks. 0 is no limit.
struct DiskLimits {
  uint64_t iops = 0;
  uint64_t bytes_per_second = 0;
};

struct Boot {
  Path kernel;
  std::vector<Path> modules;
};

struct Restore {
  Path memory;  // shared with other VMs, and mapped privately
  // Then it is not the block daemon's, which would refuse to change it.
  bool memory_is_plain_file = false;
  std::string device_state;
};

struct Launch {
  Program program;
  store::Machine machine;
  std::variant<Boot, Restore> from;
  std::vector<Disk> disks;  // by slot
  Path folder;              // ours alone, for as long as the VMM runs
  int log_fd = -1;          // takes the console and the VMM's messages
  DiskLimits limits;
  bool write_tracking = true;
  Deadline deadline = Deadline::never();
  // The launch fails if the VMM cannot have all of these safeguards.
  std::set<Safeguard> required_safeguards;
  Strictness strictness = Strictness::kAuto;
  int tap_fd = -1;  // for QEMU's network card, whose link is otherwise down
};

// Where a snapshot's memory goes.
struct MemoryTarget {
  layer::LayerWriter& layer;
  // The guest's memory as of the last confirmed snapshot.
  std::function<layer::Stack()> open_previous;
  // Returns once the guest has done what it was asked to do before the snapshot.
  std::function<void()> await_guest = [] {};
};

// A running VMM process, which ends with this object. One thread uses it, and must outlive it.
//
// A snapshot is: copy_ahead, stop, save, resume, collect, confirm. It may fail or be given up at any step, as
// long as a stopped guest is resumed: pages count as changed until a snapshot that holds them is confirmed.
class Vmm {
 public:
  virtual ~Vmm() = default;

  virtual Child& process() = 0;
  [[nodiscard]] virtual const Confinement& confinement() const = 0;
  // A boot does without the machine's card where the host has nothing to plug it into.
  [[nodiscard]] virtual bool has_network_card() const = 0;
  // A connection to the agent, at the start and after each snapshot. Empty if the last one still holds.
  virtual UniqueFd connect_agent(Deadline deadline) = 0;
  // Tells the guest that the disk in a slot is not the size that it was in the snapshot.
  virtual void announce_disk(size_t slot, uint64_t size_bytes) = 0;

  // Copies what it can while the guest runs, and calls `await_guest` once.
  virtual void copy_ahead(const MemoryTarget& target) = 0;
  // Returns with the guest's I/O drained.
  virtual void stop() = 0;
  // The least that must happen while the guest is stopped.
  virtual void save(const MemoryTarget& target) = 0;
  virtual void resume() = 0;
  // Writes the rest of the memory, and returns the device state.
  virtual std::string collect(const MemoryTarget& target) = 0;
  virtual void confirm() = 0;

  // How changed pages are found, for people: "tracking" or "comparison". Empty until the first snapshot.
  [[nodiscard]] virtual std::string_view page_method() const = 0;
};

// Returns once the guest is running.
std::unique_ptr<Vmm> launch(const Launch& launch);

}  // namespace aenv::vmm
