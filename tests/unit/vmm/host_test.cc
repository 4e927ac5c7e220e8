#include "vmm/host/host.h"

#include "base/json.h"
#include "unit/support.h"
#include "vmm/arch/cpu.h"
#include "vmm/firecracker/memory_dump.h"
#include "vmm/qemu/qemu.h"

namespace aenv::vmm {
namespace {

using store::Machine;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

Machine on_kvm(const char* vmm, const char* version) {
  return {.architecture = "x86_64",
          .vmm = vmm,
          .vmm_version = version,
          .accel = "kvm",
          .cpu_features = {"vendor=GenuineIntel", "avx2", "xstate2"},
          .host_cpu = "GenuineIntel-6-85",
          .host_kernel = "6.1.0-41-amd64"};
}

// Why `saved` does not restore on a host that differs from its own by `change`.
std::string refusal(const Machine& saved, const std::function<void(Machine&)>& change) {
  Machine offered = saved;
  change(offered);
  return why_not_restorable(saved, offered).value_or("");
}

TEST(Restore, QemuTakesAnyHostWithAllTheGuestsFeatures) {
  Machine saved = on_kvm("qemu", "7.2.22");
  EXPECT_EQ(refusal(saved, [](Machine& m) { m.vmm_version = "11.1.4"; }), "");
  EXPECT_EQ(refusal(saved, [](Machine& m) { m.host_cpu = "GenuineIntel-6-143", m.host_kernel = "5.15.0"; }),
            "");
  EXPECT_THAT(refusal(saved, [](Machine& m) { m.vmm_version = "6.2.0"; }), HasSubstr("QEMU 7.2.22 or later"));
  EXPECT_THAT(refusal(saved, [](Machine& m) { m.architecture = "aarch64"; }),
              HasSubstr("architecture x86_64"));
  saved.cpu_features.insert(saved.cpu_features.end(), {"mpx", "xstate3"});
  EXPECT_THAT(refusal(saved, [](Machine& m) { m.cpu_features.resize(3); }), HasSubstr("with mpx xstate3"));
}

TEST(Restore, FirecrackerNeedsItsProcessorModelAndNoOlderKernel) {
  const Machine saved = on_kvm("firecracker", "1.16.0");
  EXPECT_EQ(refusal(saved, [](Machine& m) { m.vmm_version = "1.16.1", m.host_kernel = "6.12.9+deb13"; }), "");
  EXPECT_THAT(refusal(saved, [](Machine& m) { m.host_cpu = "GenuineIntel-6-106"; }),
              HasSubstr("model GenuineIntel-6-85"));
  EXPECT_THAT(refusal(saved, [](Machine& m) { m.host_kernel = "5.15.0-91"; }),
              HasSubstr("Linux 6.1 or later"));
}

TEST(Restore, ARecordThatNamesNoHostRestoresAsItAlwaysDidAndKeepsItsText) {
  const Machine offered = on_kvm("firecracker", "1.16.0");
  Json stored = offered;
  for (const char* key : {"architecture", "host_cpu", "host_kernel"}) EXPECT_EQ(stored.erase(key), 1);
  EXPECT_EQ(why_not_restorable(stored.get<Machine>(), offered), std::nullopt);
  EXPECT_EQ(Json(stored.get<Machine>()), stored);
}

TEST(Restore, AnotherCounterRateIsImitatedNotRefused) {
  EXPECT_THAT(arch::missing_features({"tsc-mhz=2445"}, {"tsc-mhz=3700"}), testing::IsEmpty());
  EXPECT_EQ(arch::foreign_tsc_mhz({"tsc-mhz=2445"}, {"tsc-mhz=3700"}), 2445);
  EXPECT_EQ(arch::foreign_tsc_mhz({"tsc-mhz=2445"}, {"tsc-mhz=2446"}), std::nullopt);
}

TEST(QemuMachine, IsBuiltFromWhatTheProgramHasAndNotFromItsVersion) {
  Program qemu{.path = "/qemu", .version = "7.2.0", .emulated_features = {"aes", "fsrm", "la57"}};
  Machine machine{.accel = "tcg"};
  describe_qemu_hardware(machine, qemu);
  EXPECT_EQ(machine.cpu_model, "qemu64-v1,enforce=on,aes=on");
  const std::string queues = "virtio-mmio.x-override-queue-size=1024";
  EXPECT_THAT(qemu_machine_options(qemu, machine, {}),
              testing::AllOf(Contains("qboot.rom"), Not(Contains(queues))));
  qemu.has_queue_size_property = true;
  EXPECT_THAT(qemu_machine_options(qemu, machine, {}), Contains(queues));
}

TEST(MemoryDump, DistrustsHolesWhereverTheKernelMayUseHugePages) {
  const test::Scratch settings;
  make_directories(settings / "hugepages-64kB");
  for (const auto& [global, of_one_size, in_memfd, in_jail] :
       {std::tuple{"always [never] force", "always [never]", false, false},
        {"[always] never force", "[inherit] never", true, false},
        {"[within_size] never", "always [never]", true, false},
        {"always [never] force", "[always] never", true, false},
        {"always never [force]", "always [never]", true, true}}) {
    write_file_atomically(settings / "shmem_enabled", global, Durability::kCrash);
    write_file_atomically(settings / "hugepages-64kB/shmem_enabled", of_one_size, Durability::kCrash);
    EXPECT_EQ(may_get_huge_pages(true, settings.path()), in_memfd) << global << ", " << of_one_size;
    EXPECT_EQ(may_get_huge_pages(false, settings.path()), in_jail) << global << ", " << of_one_size;
  }
}

}  // namespace
}  // namespace aenv::vmm
