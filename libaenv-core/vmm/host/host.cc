#include "vmm/host/host.h"

#include <sys/utsname.h>

#include "base/arch.h"
#include "base/error.h"
#include "base/text.h"
#include "guest/protocol/frame.h"
#include "vmm/arch/cpu.h"
#include "vmm/host/machine_check.h"

namespace aenv::vmm {
namespace {

std::string parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  std::string word = to_lower(trim(text));
  if (word == "auto") return {};
  if (std::find(choices.begin(), choices.end(), word) == choices.end()) {
    fail(ErrorCode::kUsage, "'{}' is not one of auto, {}", text, join(choices, ", "));
  }
  return word;
}

bool is_pvm_host() { return path_exists("/sys/module/kvm_pvm"); }

// Only a lasting refusal counts. Any other fault is an error, so that it never moves a guest to emulation.
std::optional<std::string> why_kvm_device_unavailable() {
  if (UniqueFd(::open("/dev/kvm", O_RDWR | O_CLOEXEC))) return std::nullopt;
  const int error = errno;
  if (error == EACCES)
    return "this user may not open /dev/kvm; run `sudo usermod -aG kvm $USER` and log in again";
  // EPERM comes from a container's list of allowed devices. ENODEV and ENXIO mean that the device node
  // exists, but its driver is not loaded.
  if (error != ENOENT && error != EPERM && error != ENODEV && error != ENXIO)
    throw system_error(error, "opening /dev/kvm");
  return fmt::format(
      "there is no {}/dev/kvm; run `sudo modprobe {}`, or give the container `--device /dev/kvm`",
      error == ENOENT ? "" : "usable ", arch::kvm_module());
}

std::string_view architecture_of(const store::Machine& machine) {
  return machine.architecture.empty() ? arch::kNameIfUnrecorded : std::string_view(machine.architecture);
}

// The drivers that support the accelerator, in the order of preference. Every accelerator has at least one.
std::vector<const Driver*> drivers_for(const Accelerator& accelerator) {
  std::vector<const Driver*> found(drivers().begin(), drivers().end());
  std::erase_if(found, [&](const Driver* driver) { return !driver->runs_on(accelerator); });
  return found;
}

void check_combination(const Driver& driver, const Accelerator& accelerator) {
  if (driver.runs_on(accelerator)) return;
  fail(ErrorCode::kUsage, "{} {}; use {} with {}", driver.title,
       accelerator.is_emulated ? "cannot emulate" : fmt::format("does not run on {}", accelerator.title),
       drivers_for(accelerator).front()->title, accelerator.name);
}

}  // namespace

std::vector<Preference> all_combinations() {
  std::vector<Preference> all;
  for (const Driver* driver : drivers()) {
    for (const Accelerator* accelerator : driver->accelerators)
      all.push_back({std::string(driver->name), std::string(accelerator->name)});
  }
  return all;
}

std::string how_to_boot_otherwise(const store::Machine& failed) {
  const Accelerator& accelerator = accelerator_of(failed);
  if (accelerator.is_emulated) return {};
  const Driver& fallback = fallback_driver();
  if (failed.vmm != fallback.name && fallback.runs_on(accelerator)) {
    return fmt::format("if {} does not work on this host, run `export AENV_VMM={}`", driver_of(failed).title,
                       fallback.name);
  }
  return fmt::format(
      "if {} does not work on this host, `export AENV_ACCEL={}` emulates guests, which is no security "
      "boundary",
      accelerator.title, emulator().name);
}

std::string explain_need_for_disk_files(const Driver& driver, std::string_view reason) {
  return fmt::format("{} needs ublk or FUSE for its disks, and {}", driver.title, reason);
}

std::optional<std::string> why_write_tracking_unavailable(const store::Machine& machine) {
  if (const Accelerator& accelerator = accelerator_of(machine); accelerator.lacks_write_tracking)
    return fmt::format("{}'s record of changed pages is not relied on", accelerator.title);
  return (machine.vmm.empty() ? fallback_driver() : driver_of(machine)).why_write_tracking_unavailable();
}

void record_host(store::Machine& machine, const Program& program) {
  utsname host{};
  ::uname(&host);
  machine.architecture = host.machine;
  machine.vmm_version = program.version;
  if (is_emulated(machine)) return;
  machine.host_cpu = arch::cpu_identity();
  machine.host_kernel = host.release;
}

std::optional<std::string> why_not_restorable(const store::Machine& saved, const store::Machine& offered) {
  if (architecture_of(saved) != architecture_of(offered))
    return fmt::format("it needs the architecture {:.40}, and this is {}", architecture_of(saved),
                       architecture_of(offered));
  // A node of a cluster may offer a VMM that this aenv does not know. That node then makes the VMM's own
  // checks when it restores the guest.
  if (const Driver* driver = find_driver(saved.vmm)) {
    if (auto reason = driver->why_not_restorable(saved, offered)) return reason;
  }
  const auto missing = arch::missing_features(saved.cpu_features, offered.cpu_features);
  if (missing.empty()) return std::nullopt;
  return fmt::format("it needs a processor with {}, which this one lacks", join(missing, " "));
}

std::string parse_vmm(std::string_view text) { return parse_choice(text, vmm_names()); }
std::string parse_accel(std::string_view text) { return parse_choice(text, accelerator_names()); }

Preference Preference::from(const store::Settings& settings) {
  const auto vmm = settings.find("vmm");
  const auto accel = settings.find("accel");
  return {vmm ? vmm->as(parse_vmm) : "", accel ? accel->as(parse_accel) : ""};
}

std::optional<std::string> Host::why_kvm_unavailable() const {
  if (is_pvm_host())
    return "this is a PVM host, where " + why_pvm_unavailable().value_or("the accelerator is pvm");
  if (auto reason = arch::why_virtualization_unavailable()) return reason;
  return why_kvm_device_unavailable();
}

std::optional<std::string> Host::why_pvm_unavailable() const {
  if (!is_pvm_host()) return "the module kvm_pvm is not loaded";
  if (!settings_.find("pvm-firecracker") || !settings_.find("pvm-kernel")) {
    return "only a Firecracker and a guest kernel that were built for PVM run; name them in the settings "
           "pvm-firecracker and pvm-kernel";
  }
  return why_kvm_device_unavailable();
}

std::optional<std::string> Host::why_unavailable(const Accelerator& accelerator) const {
  if (accelerator.is_emulated) return std::nullopt;
  return &accelerator == &kPvm ? why_pvm_unavailable() : why_kvm_unavailable();
}

std::optional<std::string> Host::why_unavailable(const Driver& driver, const Accelerator& accelerator,
                                                 const Preference& preference) const {
  try {
    driver.find(store_, settings_, accelerator);
  } catch (const Error& error) {
    // A fault that may be temporary is no reason to give a guest a VMM that is less preferred.
    const bool may_be_temporary = error.is_temporary() || error.error_number() != 0 ||
                                  error.code() == ErrorCode::kNoAnswer ||
                                  error.code() == ErrorCode::kDisconnected;
    if (may_be_temporary && preference.vmm.empty() && preference.accel != emulator().name &&
        !why_kvm_unavailable())
      throw;
    return error.what();
  }
  if (driver.traits.needs_disk_files && preference.why_disk_files_unavailable)
    return explain_need_for_disk_files(driver, *preference.why_disk_files_unavailable);
  return std::nullopt;
}

std::optional<std::string> Host::why_not_best_vmm(const Preference& preference,
                                                  const store::Machine& machine) const {
  const Driver& best = *drivers().front();
  if (machine.vmm == best.name) return std::nullopt;
  if (!preference.vmm.empty()) return "the setting vmm asks for it";
  auto reason = why_unavailable(best, kKvm, preference);
  if (best.runs_on(accelerator_of(machine))) return reason;
  return fmt::format("{} is better, but needs KVM{}", best.title, reason ? ". Also, " + *reason : "");
}

const Accelerator& Host::choose_accelerator(const Preference& preference) const {
  // Each is null if the user has left the choice to us.
  const Driver* driver = find_driver(preference.vmm);
  const Accelerator* asked = find_accelerator(preference.accel);
  const auto may_use = [&](const Accelerator& other) { return driver == nullptr || driver->runs_on(other); };
  if (driver != nullptr && asked != nullptr) check_combination(*driver, *asked);
  const Accelerator& wanted = asked != nullptr                          ? *asked
                              : may_use(kPvm) && !why_pvm_unavailable() ? kPvm
                                                                        : kKvm;
  const auto reason = why_unavailable(wanted);
  if (!reason) return wanted;
  if (driver != nullptr && &wanted == &kKvm && !may_use(emulator()))
    fail(ErrorCode::kFailed, "{} needs KVM, and {}", driver->title, *reason);
  if (asked != nullptr) fail(ErrorCode::kFailed, "{} is not usable: {}", wanted.title, *reason);
  return emulator();
}

const Driver& Host::choose_driver(const Preference& preference, const Accelerator& accelerator,
                                  uint32_t cpus) const {
  std::vector<const Driver*> candidates = drivers_for(accelerator);
  if (const Driver* asked = find_driver(preference.vmm)) candidates = {asked};
  for (const Driver* driver : candidates) {
    // The fallback is not tried here. If its program is missing, the caller gets that error as it is.
    if (driver == &fallback_driver()) break;
    const auto reason = why_unavailable(*driver, accelerator, preference);
    if (!reason && cpus <= driver->max_cpus) return *driver;
    if (driver != candidates.back()) continue;
    if (reason) fail(ErrorCode::kFailed, "{}", *reason);
    fail(ErrorCode::kUsage, "{} has at most {} CPUs; use --vmm {}", driver->title, driver->max_cpus,
         fallback_driver().name);
  }
  return fallback_driver();
}

Platform Host::choose(const Preference& preference, uint32_t cpus, uint64_t memory_bytes) const {
  // A cold boot takes the size from its snapshot, whose record may come from anyone.
  check_size(cpus, memory_bytes);
  const Accelerator& accelerator = choose_accelerator(preference);
  const Driver& driver = choose_driver(preference, accelerator, cpus);
  const Program program = driver.find(store_, settings_, accelerator);
  store::Machine machine{.vmm = std::string(driver.name),
                         .accel = std::string(accelerator.name),
                         .cpu_features = cpu_features(accelerator),
                         .cpus = cpus,
                         .memory_bytes = memory_bytes,
                         .agent_protocol = agent::kProtocolVersion};
  record_host(machine, program);
  driver.describe_hardware(machine, program, settings_);
  const auto kernel = &accelerator == &kPvm ? settings_.find("pvm-kernel") : std::nullopt;
  return {program, machine, kernel ? kernel->value : ""};
}

Platform Host::match(const store::Machine& machine) const {
  check_machine(machine);
  const Accelerator& accelerator = accelerator_of(machine);
  if (const auto reason = why_unavailable(accelerator))
    fail(ErrorCode::kFailed, "it needs {}, and {}", accelerator.title, *reason);
  const Program program = driver_of(machine).find(store_, settings_, accelerator);
  Platform platform{program, machine};
  record_host(platform.machine, program);
  store::Machine offered = platform.machine;
  offered.cpu_features = cpu_features(accelerator);
  if (const auto reason = why_not_restorable(machine, offered)) fail(ErrorCode::kFailed, "{}", *reason);
  return platform;
}

}  // namespace aenv::vmm
