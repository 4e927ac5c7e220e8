#pragma once

// vmm/ chooses, confines and drives the program that runs a guest: the virtual machine monitor, or VMM.
// driver/ says what every VMM must provide: a Driver, here, and a running Vmm, in vmm.h. qemu/ and
// firecracker/ are the drivers, jail/ confines their processes, and host/ chooses among them.
//
// To add a VMM, make a folder beside qemu/ that defines a Driver, and add one row to the table in
// host/drivers.cc. Options, completion, checks of records, `aenv doctor` and what a node tells its cluster
// all follow from that row. (A setting of the driver's own must also be listed in storage/store/settings.cc.)
//
// Code outside a driver's folder never tests a VMM's name. Where it must treat one VMM differently, add a
// member to Traits that says what the difference is.

#include <algorithm>
#include <optional>
#include <span>

#include "storage/store/settings.h"
#include "vmm/driver/accelerator.h"
#include "vmm/driver/vmm.h"

namespace aenv::vmm {

// The ways in which a VMM needs other treatment from its callers. The defaults ask for nothing special.
struct Traits {
  // The VMM has no NBD client, so each disk must be a block device or a file.
  bool needs_disk_files = false;
  // The VMM does not pass the guest's discards on to its disks, so a deleted file's data would stay in the
  // layers. The host must ask the guest which blocks are free.
  bool drops_discards = false;
  // The VMM writes to disks through the host's page cache, so a write can be lost after the guest has heard
  // that it succeeded, as when the host's disk is full.
  bool writes_through_page_cache = false;
  // The VMM opens its TAP device by name, in the network namespace of its own jail, and ignores
  // Launch::tap_fd. So the VM's network can be set up only once the VMM runs.
  bool opens_tap_by_name = false;
};

// All that aenv knows of one VMM, apart from a running instance of it. Every function must be given.
struct Driver {
  std::string_view name;   // in records, settings and options
  std::string_view title;  // in messages
  std::span<const Accelerator* const> accelerators;
  // The values of store::Machine::type that it can restore.
  std::span<const std::string_view> machine_types;
  // The entry of store::Machine::devices through which the host reaches the guest's agent.
  std::string_view agent_device;
  uint32_t max_cpus = UINT32_MAX;
  Traits traits;

  // The VMM's own messages share a log with the guest's console. A line that begins with `message_prefix` and
  // holds one of `harmless_messages` is left out of that log.
  std::string_view message_prefix;
  std::span<const std::string_view> harmless_messages;

  // For messages: how to get the program.
  std::string (*how_to_install)() = nullptr;
  // Finds the program on this host. Throws, with the remedy, if it is missing or of an unsupported version.
  Program (*find)(const store::Store& store, const store::Settings& settings,
                  const Accelerator& accelerator) = nullptr;
  // Runs the program to ask what it offers. Use examine_program, which caches the answer.
  Program (*probe)(const Path& path) = nullptr;

  // Fills in the machine type, the CPU model and the devices of a new guest, whose accelerator is set.
  void (*describe_hardware)(store::Machine& machine, const Program& program,
                            const store::Settings& settings) = nullptr;
  // The VMM's own reasons why it cannot restore `saved` on a host whose new guests get `offered`.
  std::optional<std::string> (*why_not_restorable)(const store::Machine& saved,
                                                   const store::Machine& offered) = nullptr;
  // Whether a restore of this machine can map its memory from a block device, as well as from a file.
  bool (*takes_memory_device)(const store::Machine& machine) = nullptr;
  // Why this host cannot tell the VMM which pages a guest has written, with the remedy. Empty if it can.
  std::optional<std::string> (*why_write_tracking_unavailable)() = nullptr;

  // Starts a VMM for a machine that has been checked, and returns once the guest is running.
  std::unique_ptr<Vmm> (*launch)(const Launch& launch) = nullptr;

  [[nodiscard]] bool runs_on(const Accelerator& accelerator) const {
    return std::ranges::find(accelerators, &accelerator) != accelerators.end();
  }
};

}  // namespace aenv::vmm
