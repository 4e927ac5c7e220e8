#include "vmm/machine_check.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "vmm/qemu.h"
#include "vmm/vmm.h"

namespace aenv::vmm {
namespace {

constexpr size_t kMaxWordBytes = 1024;

// QEMU's options can name host files.
void check_word(std::string_view what, std::string_view text, std::string_view allowed_punctuation) {
  const auto is_plain = [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           allowed_punctuation.find(letter) != std::string::npos;
  };
  if (text.empty() || text.size() > kMaxWordBytes || !std::all_of(text.begin(), text.end(), is_plain))
    fail(ErrorCode::kDamaged, "its record gives '{:.80}' as the {}", text, what);
}

void check_known(std::string_view what, std::string_view word,
                 std::initializer_list<std::string_view> known) {
  check_word(what, word, ".-_");
  if (std::find(known.begin(), known.end(), word) == known.end())
    fail(ErrorCode::kFailed, "this aenv does not know the {} '{}'; upgrade it", what, word);
}

void check_devices(const store::Machine& machine) {
  const char* agent = machine.vmm == "qemu" ? "serial-agent" : "vsock-agent";
  const auto check_count = [&](std::string_view device, size_t min, size_t max) {
    const auto count =
        static_cast<size_t>(std::count(machine.devices.begin(), machine.devices.end(), device));
    if (count < min || count > max)
      fail(ErrorCode::kDamaged, "its record lists the device '{}' {} times", device, count);
  };
  for (const std::string& device : machine.devices)
    check_known("device", device, {agent, "balloon", "net", "disk"});
  check_count(agent, 1, 1);
  check_count("balloon", 0, 1);
  check_count("net", 0, 1);
  check_count("disk", 1, kDiskSlots);
}

}  // namespace

void check_size(uint32_t cpus, uint64_t memory_bytes) {
  if (cpus == 0 || cpus > kMaxCpus) fail(ErrorCode::kDamaged, "its record gives a machine {} CPUs", cpus);
  if (memory_bytes < kMinMemoryBytes || memory_bytes > kMaxMemoryBytes || memory_bytes % kMiB != 0)
    fail(ErrorCode::kDamaged, "its record gives a machine {} bytes of memory", memory_bytes);
}

void check_machine(const store::Machine& machine) {
  check_known("VMM", machine.vmm, {"qemu", "firecracker"});
  check_word("VMM's version", machine.vmm_version, ".");
  check_known("accelerator", machine.accel, {"kvm", "pvm", "tcg"});
  const bool qemu = machine.vmm == "qemu";
  if (machine.accel == (qemu ? "pvm" : "tcg"))
    fail(ErrorCode::kDamaged, "its record has {} run on {}", machine.vmm, machine.accel);
  if (qemu) {
    check_known("board", machine.type, {kMicrovm, kLegacyMicrovm, kQuietMicrovm});
  } else {
    check_known("board", machine.type, {"mmio"});
  }
  check_word("processor", machine.cpu_model, ",=.-_");
  check_size(machine.cpus, machine.memory_bytes);
  check_devices(machine);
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
