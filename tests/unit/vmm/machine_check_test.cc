#include "vmm/host/machine_check.h"

#include "unit/support.h"
#include "vmm/firecracker/firecracker.h"
#include "vmm/qemu/qemu.h"

namespace aenv::vmm {
namespace {

using store::Machine;
using test::expect_error;

Machine machine_of(const std::string& vmm) {
  Machine machine{.vmm = vmm, .vmm_version = "7.2.0", .accel = "kvm", .cpus = 1, .memory_bytes = kGiB};
  vmm == "qemu" ? describe_qemu_hardware(machine, {}) : describe_firecracker_hardware(machine, true);
  return machine;
}

void expect_refusal(ErrorCode kind, const std::string& words, const std::function<void(Machine&)>& change) {
  for (const char* vmm : {"qemu", "firecracker"}) {
    Machine machine = machine_of(vmm);
    check_machine(machine);
    change(machine);
    expect_error(kind, words, [&] { check_machine(machine); });
  }
}

TEST(MachineCheck, WordsThatCouldCarryAnOptionOrAPathAreDamage) {
  const auto damaged = ErrorCode::kDamaged;
  expect_refusal(damaged, "as the machine type", [](Machine& m) { m.type += ",dumpdtb=file"; });
  expect_refusal(damaged, "as the processor", [](Machine& m) { m.cpu_model = "/etc/passwd"; });
  expect_refusal(damaged, "as the processor", [](Machine& m) { m.cpu_model.assign(2000, 'a'); });
  expect_refusal(damaged, "as the VMM's version", [](Machine& m) { m.vmm_version.clear(); });
  expect_refusal(damaged, "as the device", [](Machine& m) { m.devices.emplace_back("disk,file=x"); });
}

TEST(MachineCheck, EachMachineTypeKeepsTheHardwareThatItsSnapshotsHave) {
  Machine machine = machine_of("qemu");
  EXPECT_EQ(machine.type, "microvm-legacy");
  machine.accel = "tcg";
  describe_qemu_hardware(machine, {});
  EXPECT_EQ(machine.type, "microvm-quiet");
  for (const auto& [type, has_timer] : {std::tuple{"microvm-legacy", true}, {"microvm-quiet", false}}) {
    machine.type = type;
    check_machine(machine);
    const auto options = qemu_machine_options({.path = "/qemu"}, machine, {});
    EXPECT_THAT(options, testing::Contains("virtio-mmio.force-legacy=true")) << type;
    EXPECT_THAT(options, testing::Contains("pit=off").Times(has_timer ? 0 : 1)) << type;
  }
}

TEST(MachineCheck, ImpossibleSizesAndCountsAreDamage) {
  const auto damaged = ErrorCode::kDamaged;
  for (const uint32_t cpus : {0U, kMaxCpus + 1, UINT32_MAX})
    expect_refusal(damaged, "CPUs", [&](Machine& m) { m.cpus = cpus; });
  for (const uint64_t size : {uint64_t{0}, kGiB + 1, kMaxMemoryBytes + kMiB})
    expect_refusal(damaged, "bytes of memory", [&](Machine& m) { m.memory_bytes = size; });
  expect_refusal(damaged, "'disk' 9 times", [](Machine& m) { m.devices.emplace_back("disk"); });
  expect_refusal(damaged, "'net' 2 times", [](Machine& m) { m.devices.emplace_back("net"); });
  expect_refusal(damaged, "agent' 0 times", [](Machine& m) { m.devices.clear(); });
  expect_refusal(damaged, "run on", [](Machine& m) { m.accel = m.vmm == "qemu" ? "pvm" : "tcg"; });
}

TEST(MachineCheck, UnknownHardwareAsksForAnUpgrade) {
  const auto failed = ErrorCode::kFailed;
  expect_refusal(failed, "VMM 'other'; upgrade", [](Machine& m) { m.vmm = "other"; });
  expect_refusal(failed, "accelerator 'xen'; upgrade", [](Machine& m) { m.accel = "xen"; });
  expect_refusal(failed, "machine type 'q35'; upgrade", [](Machine& m) { m.type = "q35"; });
  expect_refusal(failed, "device 'gpu'; upgrade", [](Machine& m) { m.devices.emplace_back("gpu"); });
}

TEST(MachineCheck, EachDriveHasLayersAndAPlainPathOfItsOwn) {
  const auto at = [](std::string path) { return store::Drive{std::move(path), false, {store::LayerRef{}}}; };
  check_drives({at("/a"), at("/a/b"), at("/with space"), at("/d")});
  for (const char* path : {"", "/", "relative", "/a", "/b/", "/b/../a"})
    expect_error(ErrorCode::kDamaged, "mounts a drive", [&] { check_drives({at("/a"), at(path)}); });
  expect_error(ErrorCode::kDamaged, "no layer", [] { check_drives({{"/a"}}); });
  expect_error(ErrorCode::kDamaged, "8 drives", [&] { check_drives(std::vector(kDiskSlots, at("/a"))); });
}

}  // namespace
}  // namespace aenv::vmm
