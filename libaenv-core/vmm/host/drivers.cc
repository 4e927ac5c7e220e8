#include "vmm/host/drivers.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "vmm/firecracker/firecracker.h"
#include "vmm/host/machine_check.h"
#include "vmm/qemu/qemu.h"

namespace aenv::vmm {
namespace {

// The preferred VMM comes first. The last must be able to emulate, and to do without ublk and FUSE.
constexpr std::array kDrivers{
    &kFirecrackerDriver,
    &kQemuDriver,
};

bool is_message_of(const Driver& driver, std::string_view line) {
  return !driver.message_prefix.empty() && line.starts_with(driver.message_prefix);
}

}  // namespace

std::span<const Driver* const> drivers() { return kDrivers; }

std::vector<std::string> vmm_names() {
  std::vector<std::string> names;
  for (const Driver* driver : kDrivers) names.emplace_back(driver->name);
  return names;
}

const Driver& fallback_driver() { return *kDrivers.back(); }

const Driver* find_driver(std::string_view name) {
  const auto* const found = std::ranges::find(kDrivers, name, &Driver::name);
  return found == kDrivers.end() ? nullptr : *found;
}

const Driver& driver_of(const store::Machine& machine) {
  const Driver* driver = find_driver(machine.vmm);
  if (driver == nullptr) refuse_unknown("VMM", machine.vmm);
  return *driver;
}

Traits traits_of(const store::Machine& machine) {
  const Driver* driver = find_driver(machine.vmm);
  return driver != nullptr ? driver->traits : Traits();
}

bool is_vmm_message(std::string_view line) {
  return std::ranges::any_of(kDrivers, [&](const Driver* driver) { return is_message_of(*driver, line); });
}

bool is_harmless_message(std::string_view line) {
  const auto is_in_line = [&](std::string_view words) { return line.find(words) != std::string_view::npos; };
  return std::ranges::any_of(kDrivers, [&](const Driver* driver) {
    return is_message_of(*driver, line) && std::ranges::any_of(driver->harmless_messages, is_in_line);
  });
}

std::unique_ptr<Vmm> launch(const Launch& launch) {
  check_machine(launch.machine);
  const auto slots = static_cast<size_t>(std::ranges::count(launch.machine.devices, "disk"));
  if (launch.disks.size() > slots)
    fail(ErrorCode::kUsage, "the machine has room for {} disks, not {}", slots, launch.disks.size());
  return driver_of(launch.machine).launch(launch);
}

}  // namespace aenv::vmm
