#include "vm/doctor/doctor.h"

#include <sys/statvfs.h>

#include "base/text.h"
#include "base/units.h"
#include "image/kernel/kernel.h"
#include "storage/block/host.h"
#include "vm/doctor/network.h"
#include "vm/doctor/trial_guest.h"
#include "vm/ops/launcher.h"
#include "vm/ops/transports.h"
#include "vmm/host/host.h"
#include "vmm/jail/enclosure.h"

namespace aenv::vm {
namespace {

constexpr uint64_t kComfortableFreeBytes = 2 * kGiB;

Finding graded(std::string part, std::string choice, const std::optional<std::string>& shortfall) {
  return {std::move(part), shortfall ? Grade::kWorks : Grade::kBest, std::move(choice),
          shortfall.value_or("")};
}

// Examines a part without which no VM starts, and grades it as missing if `examine` throws.
template <typename Examine>
Finding essential(const std::string& part, Examine&& examine) {
  try {
    return examine();
  } catch (const Error& error) {
    return {part, Grade::kMissing, "none", error.what()};
  }
}

Finding examine_state(const store::Store& store) {
  struct statvfs filesystem {};
  if (::statvfs(store.root().c_str(), &filesystem) != 0) fail_errno("{}", store.root().native());
  const uint64_t free_bytes = uint64_t{filesystem.f_bavail} * filesystem.f_frsize;
  return graded("state", fmt::format("{}, {} free", store.root().native(), format_size(free_bytes)),
                free_bytes < kComfortableFreeBytes
                    ? std::optional("the disk is nearly full; run `aenv-store gc`")
                    : std::nullopt);
}

Finding examine_memory_export(const store::Machine& machine, const LaunchPlan& plan) {
  if (const auto transport = memory_transport(machine, plan))
    return graded("memory export", std::string(to_string(*transport)), std::nullopt);
  return graded(
      "memory export", "file (a flat copy of each snapshot's memory)",
      block::why_unavailable(block::Transport::kFuse).value_or("the setting memory-export asks for it"));
}

Finding examine_tracking(const store::Machine& machine, const LaunchPlan& plan) {
  const std::optional<std::string> reason = plan.write_tracking ? vmm::why_write_tracking_unavailable(machine)
                                                                : "the setting write-tracking is off";
  return graded("changed pages", reason ? "comparison (a longer pause for each snapshot)" : "tracking",
                reason);
}

// `machine` is empty if no VMM was found.
Finding examine_accelerator(const vmm::Host& host, const store::Machine& machine) {
  const auto no_kvm = host.why_kvm_unavailable();
  const vmm::Accelerator& accelerator =
      machine.accel.empty() ? host.default_accelerator() : vmm::accelerator_of(machine);
  if (!accelerator.is_emulated) return graded("accelerator", std::string(accelerator.name), std::nullopt);
  return graded("accelerator", fmt::format("{} (emulation, many times slower than KVM)", accelerator.name),
                no_kvm.value_or("the setting accel asks for it"));
}

Finding examine_confinement(const std::map<std::string, std::string>& facts) {
  if (const auto shortfall = facts.find(vmm::kShortfallFact); shortfall != facts.end())
    return graded("confinement", "partial", shortfall->second + "; see aenv-security(7)");
  const std::string& found = facts.at("confinement");
  return graded("confinement", found,
                found == "off" ? std::optional("the setting confinement is off") : std::nullopt);
}

// Confines a trivial program. When the trial guest has failed, this shows whether the cause is that the host
// cannot confine a VMM.
Finding try_confinement(const store::Store& store, vmm::Strictness strictness) {
  return essential("confinement", [&] {
    const store::Workspace workspace(store);
    vmm::Enclosure enclosure(workspace.folder() / "vmm", {.cpus = 1}, {strictness, {}});
    static_cast<void>(enclosure.spawn({.program = companion("aenv-guest"), .arguments = {"--version"}}));
    return examine_confinement(enclosure.confinement().facts);
  });
}

// Adds a remedy to the error of a guest that failed although the host seems to have all that it needs.
Error explain(const Error& error, const store::Machine& machine) {
  if (!is_guest_failure(error)) return error;
  if (error.code() == ErrorCode::kNoAnswer)
    return error.with_remedy("on a slow host, run `export AENV_BOOT_TIMEOUT=5m`");
  // If the guest was not emulated, the error already names another platform to try.
  if (!machine.accel.empty() && !vmm::is_emulated(machine)) return error;
  const vmm::Driver& driver = vmm::fallback_driver();
  return error.with_remedy(
      fmt::format("mend or replace {}: {}, or use the archive that aenv-hosts(7) describes", driver.title,
                  driver.how_to_install()));
}

}  // namespace

std::string_view to_string(Grade grade) {
  return grade == Grade::kBest ? "best" : grade == Grade::kWorks ? "works" : "MISSING";
}

std::vector<Finding> examine_host(const store::Store& store, const store::Settings& settings,
                                  Progress& progress) {
  std::optional<VmRecord> guest;
  std::optional<Error> failure;
  try {
    guest = run_trial_guest(store, progress);
  } catch (const Error& error) {
    failure = error;
  }
  const vmm::Host host(store, settings);
  const LaunchPlan plan = LaunchPlan::from(settings);
  vmm::Preference preference = vmm::Preference::from(settings);
  preference.why_disk_files_unavailable = why_disk_files_unavailable();
  std::vector<Finding> findings{examine_state(store)};

  store::Machine machine;
  std::string own_kernel;
  findings.push_back(essential("vmm", [&] {
    const vmm::Platform platform = host.choose(preference, 1, kGiB);
    machine = platform.machine;
    own_kernel = platform.kernel;
    return graded("vmm",
                  fmt::format("{} {}, {}", machine.vmm, machine.vmm_version, platform.program.path.native()),
                  host.why_not_best_vmm(preference, machine));
  }));
  findings.push_back(examine_accelerator(host, machine));
  findings.push_back(essential("kernel", [&] {
    const std::string name =
        own_kernel.empty() ? settings.find("kernel").value_or(store::Setting()).value : own_kernel;
    return graded("kernel", (name.empty() ? kernel::find(store) : kernel::find(store, name)).version,
                  std::nullopt);
  }));

  findings.push_back(graded("disk export", std::string(to_string(disk_transport(machine))),
                            block::why_unavailable(block::Transport::kUblk)));
  findings.push_back(examine_memory_export(machine, plan));
  findings.push_back(examine_tracking(machine, plan));
  findings.push_back(guest ? examine_confinement(guest->runtime) : try_confinement(store, plan.strictness));
  findings.push_back(examine_network(store, settings));
  findings.push_back(failure ? Finding{"guest", Grade::kMissing, "none", explain(*failure, machine).what()}
                             : graded("guest", "booted, snapshotted and restored", std::nullopt));
  return findings;
}

}  // namespace aenv::vm
