#include "vmm/host/machine_check.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "vmm/host/drivers.h"

namespace aenv::vmm {
namespace {

constexpr size_t kMaxWordBytes = 1024;

// These strings go into a VMM's options, where other characters could add an option or name a host file.
void check_word(std::string_view what, std::string_view text, std::string_view allowed_punctuation) {
  const auto is_plain = [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           allowed_punctuation.find(letter) != std::string::npos;
  };
  if (text.empty() || text.size() > kMaxWordBytes || !std::all_of(text.begin(), text.end(), is_plain))
    fail(ErrorCode::kDamaged, "its record gives '{:.80}' as the {}", text, what);
}

void check_known(std::string_view what, std::string_view word, std::span<const std::string_view> known) {
  if (std::ranges::find(known, word) == known.end()) refuse_unknown(what, word);
}

void check_devices(const store::Machine& machine, std::string_view agent) {
  const auto known = std::to_array<std::string_view>({agent, "balloon", "net", "disk"});
  const auto check_count = [&](std::string_view device, size_t min, size_t max) {
    const auto count =
        static_cast<size_t>(std::count(machine.devices.begin(), machine.devices.end(), device));
    if (count < min || count > max)
      fail(ErrorCode::kDamaged, "its record lists the device '{}' {} times", device, count);
  };
  for (const std::string& device : machine.devices) check_known("device", device, known);
  check_count(agent, 1, 1);
  check_count("balloon", 0, 1);
  check_count("net", 0, 1);
  check_count("disk", 1, kDiskSlots);
}

}  // namespace

void refuse_unknown(std::string_view what, std::string_view word) {
  check_word(what, word, ".-_");
  fail(ErrorCode::kFailed, "this aenv does not know the {} '{}'; upgrade it", what, word);
}

void check_size(uint32_t cpus, uint64_t memory_bytes) {
  if (cpus == 0 || cpus > kMaxCpus) fail(ErrorCode::kDamaged, "its record gives a machine {} CPUs", cpus);
  if (memory_bytes < kMinMemoryBytes || memory_bytes > kMaxMemoryBytes || memory_bytes % kMiB != 0)
    fail(ErrorCode::kDamaged, "its record gives a machine {} bytes of memory", memory_bytes);
}

void check_machine(const store::Machine& machine) {
  const Driver& driver = driver_of(machine);
  check_word("VMM's version", machine.vmm_version, ".");
  const Accelerator* accelerator = find_accelerator(machine.accel);
  if (accelerator == nullptr) refuse_unknown("accelerator", machine.accel);
  if (!driver.runs_on(*accelerator))
    fail(ErrorCode::kDamaged, "its record has {} run on {}", machine.vmm, machine.accel);
  check_known("machine type", machine.type, driver.machine_types);
  check_word("processor", machine.cpu_model, ",=.-_");
  check_size(machine.cpus, machine.memory_bytes);
  check_devices(machine, driver.agent_device);
}

void check_drives(const std::vector<store::Drive>& drives) {
  if (drives.size() >= kDiskSlots) fail(ErrorCode::kDamaged, "its record lists {} drives", drives.size());
  std::set<Path> taken{"/"};
  for (const store::Drive& drive : drives) {
    const Path path = drive.mount_path;
    if (!path.is_absolute() || path != path.lexically_normal() || !path.has_filename() ||
        drive.mount_path.find('\0') != std::string::npos || !taken.insert(path).second) {
      fail(ErrorCode::kDamaged, "its record mounts a drive at '{:.80}'", drive.mount_path);
    }
    if (drive.layers.empty())
      fail(ErrorCode::kDamaged, "its record gives the drive at {:.80} no layer", drive.mount_path);
  }
}

}  // namespace aenv::vmm
