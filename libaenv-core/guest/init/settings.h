#pragma once

#include <string_view>

// What udev, an init system or a container runtime would set up on another machine.
namespace aenv::guest {

// `name` is a path below /proc/sys. A setting that fails is skipped: the kernel may lack it, and the guest's
// root may have made /proc read-only.
void try_sysctl(std::string_view name, std::string_view value);

// Sets the kernel's limits and our own, which commands inherit, and hands every cgroup controller down.
void tune_kernel();

// Adds the usual links to /dev, and opens to all users the devices that udev does.
void complete_devices();
// Makes the device nodes that load their driver when they are first opened.
void add_on_demand_devices();

}  // namespace aenv::guest
