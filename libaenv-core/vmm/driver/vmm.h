#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "base/process.h"
#include "storage/layer/writer.h"
#include "storage/store/record.h"
#include "vmm/driver/program.h"
#include "vmm/jail/confinement.h"

// Starting a VMM, and the interface to one that is running. driver.h introduces the folder.
namespace aenv::vmm {

// A restore cannot add hardware, so a machine has spare slots: for drives and volumes, and for copies of host
// folders. Two more slots hold the root disk and the kernel's modules.
constexpr size_t kDriveSlots = 4;
constexpr size_t kCopySlots = 2;
constexpr size_t kDiskSlots = 2 + kDriveSlots + kCopySlots;

struct Disk {
  Path path;  // a file or device, or else an NBD socket
  std::optional<std::string> nbd_name;
};

// Limits that apply to each of a VM's disks separately. 0 is no limit.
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
  // Set if the block daemon does not serve the file, and so is not there to refuse writes to it.
  bool memory_is_plain_file = false;
  std::string device_state;
};

struct Launch {
  Program program;
  store::Machine machine;
  std::variant<Boot, Restore> from;
  std::vector<Disk> disks;  // by slot
  Path folder;              // a folder that only this VMM uses, for as long as the VMM runs
  int log_fd = -1;          // takes the console and the VMM's messages
  DiskLimits limits;
  bool write_tracking = true;
  Deadline deadline = Deadline::never();
  // The launch fails if the VMM cannot have all of these safeguards.
  std::set<Safeguard> required_safeguards;
  Strictness strictness = Strictness::kAuto;
  // The TAP device behind the network card. Without one, the card's link is down. A VMM that opens its TAP by
  // name ignores this.
  int tap_fd = -1;
};

// Where a snapshot's memory goes.
struct MemoryTarget {
  layer::LayerWriter& layer;
  // Opens the guest's memory as of the last confirmed snapshot.
  std::function<layer::Stack()> open_previous;
  // Returns once the guest has done what it was asked to do before the snapshot.
  std::function<void()> await_guest = [] {};
};

// A running VMM process, which ends with this object. One thread uses it, and must outlive it.
//
// A snapshot calls these methods in order: copy_ahead, stop, save, resume, collect, confirm. It may fail or
// be given up at any step, as long as a stopped guest is resumed: pages count as changed until a snapshot
// that holds them is confirmed.
class Vmm {
 public:
  virtual ~Vmm() = default;

  virtual Child& process() = 0;
  [[nodiscard]] virtual const Confinement& confinement() const = 0;
  // False if a boot has left out the machine's network card, because the host had no TAP device for it.
  [[nodiscard]] virtual bool has_network_card() const = 0;
  // Connects to the guest's agent. Call it after the launch and after each snapshot. The result is empty if
  // the last connection is still good.
  virtual UniqueFd connect_agent(Deadline deadline) = 0;
  // Tells the guest that the disk in a slot is not the size that it was in the snapshot.
  virtual void announce_disk(size_t slot, uint64_t size_bytes) = 0;

  // Copies as much memory as it can while the guest runs, and calls `await_guest` once.
  virtual void copy_ahead(const MemoryTarget& target) = 0;
  // Stops the guest, and returns with its I/O drained.
  virtual void stop() = 0;
  // Saves the device state and the last changed pages, doing only what cannot wait until the guest runs
  // again.
  virtual void save(const MemoryTarget& target) = 0;
  virtual void resume() = 0;
  // Writes the rest of the memory, and returns the device state.
  virtual std::string collect(const MemoryTarget& target) = 0;
  // Says that the snapshot is stored, so that its pages no longer count as changed.
  virtual void confirm() = 0;

  // How changed pages are found, for display to the user: "tracking" or "comparison". Empty until the first
  // snapshot.
  [[nodiscard]] virtual std::string_view page_method() const = 0;
};

}  // namespace aenv::vmm
