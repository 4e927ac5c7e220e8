#include "vmm/host/drivers.h"

#include "unit/support.h"
#include "vmm/driver/boot.h"
#include "vmm/host/host.h"
#include "vmm/host/machine_check.h"

namespace aenv::vmm {
namespace {

using testing::ElementsAre;

// A state directory and settings that take nothing from the environment of the test.
class Drivers : public testing::Test {
 protected:
  [[nodiscard]] Platform choose(const Preference& preference) const {
    return Host(store_, settings_).choose(preference, 1, kGiB);
  }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  const store::Settings settings_ = store::Settings::load(store_, Environment(std::vector<std::string>()));
};

TEST_F(Drivers, EachRowIsWholeAndIsFoundByItsName) {
  for (const Driver* driver : drivers()) {
    SCOPED_TRACE(driver->name);
    EXPECT_EQ(find_driver(parse_vmm(driver->name)), driver);
    EXPECT_FALSE(driver->title.empty() || driver->accelerators.empty());
    EXPECT_TRUE(driver->how_to_install && driver->find && driver->probe && driver->describe_hardware &&
                driver->why_not_restorable && driver->takes_memory_device &&
                driver->why_write_tracking_unavailable && driver->launch);
  }
}

TEST_F(Drivers, EachAcceptsAndRestoresTheMachinesThatItDescribes) {
  for (const Preference& combination : all_combinations()) {
    SCOPED_TRACE(combination.vmm + " on " + combination.accel);
    store::Machine machine{.vmm = combination.vmm,
                           .vmm_version = "1.0",
                           .accel = combination.accel,
                           .cpus = 1,
                           .memory_bytes = kGiB};
    driver_of(machine).describe_hardware(machine, {}, settings_);
    EXPECT_NO_THROW(check_machine(machine));
    EXPECT_EQ(why_not_restorable(machine, machine), std::nullopt);
  }
}

TEST_F(Drivers, EveryAcceleratorHasOneAndTheFallbackNeedsNothingOfTheHost) {
  for (const std::string& name : accelerator_names())
    EXPECT_GT(std::ranges::count(all_combinations(), name, &Preference::accel), 0) << name;
  EXPECT_TRUE(fallback_driver().runs_on(emulator()));
  EXPECT_FALSE(fallback_driver().traits.needs_disk_files);
}

TEST_F(Drivers, TheNamesThatRecordsStoreStayTheSame) {
  EXPECT_THAT(vmm_names(), testing::IsSupersetOf({"firecracker", "qemu"}));
  EXPECT_THAT(accelerator_names(), ElementsAre("kvm", "pvm", "tcg"));
  EXPECT_TRUE(is_emulated({.accel = "tcg"}));
  EXPECT_FALSE(is_emulated({.accel = "pvm"}));
}

TEST_F(Drivers, AnUnknownVmmHasTheDefaultTraitsButCannotRun) {
  const auto flags_of = [](const char* vmm) {
    const Traits traits = traits_of({.vmm = vmm});
    return std::vector{traits.needs_disk_files, traits.drops_discards, traits.writes_through_page_cache,
                       traits.opens_tap_by_name};
  };
  EXPECT_THAT(flags_of("firecracker"), testing::Each(true));
  for (const char* vmm : {"qemu", "other", ""}) EXPECT_THAT(flags_of(vmm), testing::Each(false)) << vmm;
  test::expect_error(ErrorCode::kFailed, "VMM 'other'; upgrade", [] { driver_of({.vmm = "other"}); });
}

TEST_F(Drivers, ACombinationThatCannotWorkNamesTheVmmThatWould) {
  test::expect_error(ErrorCode::kUsage, "Firecracker cannot emulate; use QEMU with tcg", [&] {
    std::ignore = choose({"firecracker", "tcg"});
  });
  test::expect_error(ErrorCode::kUsage, "QEMU does not run on PVM; use Firecracker with pvm", [&] {
    std::ignore = choose({"qemu", "pvm"});
  });
}

TEST_F(Drivers, AFailedBootIsToldTheNextPlatformToTry) {
  using testing::HasSubstr;
  EXPECT_THAT(how_to_boot_otherwise({.vmm = "firecracker", .accel = "kvm"}), HasSubstr("AENV_VMM=qemu"));
  EXPECT_THAT(how_to_boot_otherwise({.vmm = "firecracker", .accel = "pvm"}),
              HasSubstr("if PVM does not work"));
  EXPECT_THAT(how_to_boot_otherwise({.vmm = "qemu", .accel = "kvm"}), HasSubstr("AENV_ACCEL=tcg"));
  EXPECT_EQ(how_to_boot_otherwise({.vmm = "qemu", .accel = "tcg"}), "");
}

TEST_F(Drivers, OnlyAVmmsOwnMessageCanBeHarmless) {
  EXPECT_TRUE(is_harmless_message("qemu-system-x86_64: warning: nic net has no peer\n"));
  EXPECT_FALSE(is_harmless_message("qemu-system-x86_64: out of memory\n"));
  EXPECT_FALSE(is_harmless_message("the guest has no peer\n"));
}

TEST(KernelCommandLine, OnlyAnEmulatedGuestIsToldTheRateOfItsClock) {
  EXPECT_THAT(kernel_command_line({.accel = "kvm"}), testing::Not(testing::HasSubstr("tsc_early_khz")));
  EXPECT_THAT(kernel_command_line({.accel = "tcg"}),
              testing::HasSubstr(" preempt=none clearcpuid=cx16 tsc_early_khz="));
}

}  // namespace
}  // namespace aenv::vmm
