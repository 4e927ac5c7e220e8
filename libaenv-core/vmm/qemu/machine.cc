#include <algorithm>

#include "base/format.h"
#include "vmm/arch/hardware.h"
#include "vmm/jail/view.h"
#include "vmm/qemu/preload.h"
#include "vmm/qemu/qemu.h"

namespace aenv::vmm {
namespace {

// Bounds the emulator's cache of translated code, which is private to each VM.
constexpr int kTranslationCacheMiB = 128;
// How long I/O waits for a restarted block daemon before it fails.
constexpr int kReconnectSeconds = 120;
constexpr int kQueueEntries = 1024;

std::string backend_of(size_t slot, const std::vector<Disk>& disks) {
  const std::string node = fmt::format("node-name={},discard=unmap", disk_file_name(slot));
  if (slot >= disks.size()) return node + ",driver=null-co,size=0";
  const Disk& disk = disks[slot];
  if (disk.nbd_name) {
    return fmt::format("{},driver=nbd,server.type=unix,server.path={}/{},export={},reconnect-delay={}", node,
                       disk_file_name(slot), disk.path.filename().native(), *disk.nbd_name,
                       kReconnectSeconds);
  }
  // Use direct I/O, since the block daemon has the data in the page cache already.
  return fmt::format("{},driver={},filename={},locking=off,cache.direct=on", node,
                     std::filesystem::is_block_file(disk.path) ? "host_device,aio=native" : "file",
                     disk_file_name(slot));
}

// With `enforce`, a QEMU that lacks one of the features refuses the machine, instead of quietly dropping the
// feature.
std::string emulated_cpu_of(const Program& qemu) {
  std::string model = fmt::format("{},enforce=on", arch::qemu::kEmulatedModel);
  for (const std::string_view feature : arch::qemu::kEmulatedFeatures) {
    if (std::ranges::count(qemu.emulated_features, feature) > 0) model += fmt::format(",{}=on", feature);
  }
  return model;
}

}  // namespace

void describe_qemu_hardware(store::Machine& machine, const Program& qemu) {
  machine.type = is_emulated(machine) ? arch::qemu::kQuietMicrovm : arch::qemu::kLegacyMicrovm;
  machine.cpu_model = is_emulated(machine) ? emulated_cpu_of(qemu) : "host";
  machine.devices = {kSerialAgent, "balloon", "net"};
  machine.devices.insert(machine.devices.end(), kDiskSlots, "disk");
}

std::string disk_file_name(size_t slot) { return fmt::format("{}{}", kDiskFilePrefix, slot); }

std::vector<std::string> qemu_machine_options(const Program& qemu, const store::Machine& machine,
                                              const std::vector<Disk>& disks, bool has_netdev) {
  std::vector<std::string> options{"-nodefaults", "-no-user-config", "-no-reboot"};
  const auto add = [&](const char* option, std::string value) {
    options.insert(options.end(), {option, std::move(value)});
  };
  add("-display", "none");
  add("-machine", fmt::format("{},suppress-vmdesc=on,memory-backend=ram,mem-merge=off,dump-guest-core=off",
                              arch::qemu::kMachineOptions));
  if (machine.type == arch::qemu::kQuietMicrovm) add("-machine", arch::qemu::kQuietMachineOptions);
  // Some builds look for their firmware only where they were meant to be installed.
  if (const Path own = install_prefix_of(qemu.path) / kQemuDataFolder; path_exists(own)) add("-L", own);
  add("-bios", arch::qemu::kFirmware);
  add("-accel", is_emulated(machine) ? fmt::format("tcg,tb-size={}", kTranslationCacheMiB) : "kvm");
  add("-cpu", machine.cpu_model);
  add("-smp", std::to_string(machine.cpus));
  add("-m", fmt::format("{}M", machine.memory_bytes / kMiB));
  // We save only the device state, without these two sections of a migration stream. Turning them off lets
  // QEMU load that state as a migration.
  add("-global", "migration.send-configuration=off");
  add("-global", "migration.store-global-state=off");
  // After a migration QEMU asks the guest to announce its address to switches, of which its link has none.
  // Linux 6.12 deadlocks if the card goes down meanwhile, as it does in a restore without a network.
  add("-global", "migration.announce-rounds=0");
  add("-global", "virtio-mmio.force-legacy=true");
  if (qemu.has_queue_size_property)
    add("-global", fmt::format("virtio-mmio.{}={}", kQueueSizeProperty, kQueueEntries));
  add("-serial", "chardev:console");

  size_t slot = 0;
  for (const std::string& device : machine.devices) {
    if (device == kSerialAgent) {
      add("-device", "virtio-serial-device,max_ports=2");
      add("-device", "virtserialport,chardev=agent,nr=1");
    } else if (device == "balloon") {
      add("-device", "virtio-balloon-device,free-page-reporting=on,deflate-on-oom=on");
    } else if (device == "net") {
      add("-device",
          fmt::format("virtio-net-device,id=net,mac=06:00:00:00:00:02{}", has_netdev ? ",netdev=tap" : ""));
    } else if (device == "disk") {
      add("-blockdev", backend_of(slot, disks));
      // Report I/O errors to the guest. By default, QEMU would silently stop the guest when the host's disk
      // is full.
      // The guest chooses the longest queue that the transport offers. If that is not the device's own
      // length, QEMU saves the lengths of 1024 queues, which lengthens every pause.
      add("-device",
          fmt::format("virtio-blk-device,id={0}-device,drive={0},werror=report,rerror=report,queue-size={1}",
                      disk_file_name(slot++), kQueueEntries));
    }
  }
  return options;
}

}  // namespace aenv::vmm
