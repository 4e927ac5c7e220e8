#include "vmm/host.h"

#include <sys/utsname.h>

#include "base/distribution.h"
#include "base/process.h"
#include "base/text.h"
#include "guest/protocol/frame.h"
#include "vmm/cpu.h"
#include "vmm/firecracker.h"
#include "vmm/machine_check.h"
#include "vmm/qemu.h"

namespace aenv::vmm {
namespace {

// What a record that names no architecture has.
constexpr std::string_view kFirstArchitecture = "x86_64";

std::string how_to_get_firecracker() {
  return "put the firecracker of a 1.16 release from "
         "https://github.com/firecracker-microvm/firecracker/releases in PATH";
}

std::string parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  std::string word = to_lower(trim(text));
  if (word == "auto") return {};
  if (std::find(choices.begin(), choices.end(), word) == choices.end()) {
    fail(ErrorCode::kUsage, "'{}' is not one of auto, {}", text, join(choices, ", "));
  }
  return word;
}

// Its /dev/kvm runs only a kernel made for it, and needs no help from the processor.
bool is_pvm_host() { return path_exists("/sys/module/kvm_pvm"); }

// Only a lasting refusal counts. Any other fault is an error, so that it never moves a guest to emulation.
std::optional<std::string> why_kvm_device_unavailable() {
  if (UniqueFd(::open("/dev/kvm", O_RDWR | O_CLOEXEC))) return std::nullopt;
  const int error = errno;
  if (error == EACCES)
    return "this user may not open /dev/kvm; run `sudo usermod -aG kvm $USER` and log in again";
  // EPERM is a container's list of devices, and the other two are a node without its driver.
  if (error != ENOENT && error != EPERM && error != ENODEV && error != ENXIO)
    throw system_error(error, "opening /dev/kvm");
  return fmt::format(
      "there is no {}/dev/kvm; run `sudo modprobe {}`, or give the container `--device /dev/kvm`",
      error == ENOENT ? "" : "usable ", has_cpu_flag("svm") ? "kvm_amd" : "kvm_intel");
}

std::string_view architecture_of(const store::Machine& machine) {
  return machine.architecture.empty() ? kFirstArchitecture : std::string_view(machine.architecture);
}

// Each release has a snapshot format of its own. Firecracker also saves the registers of its host's processor
// and kernel as they are, which another model or an older kernel may reject or misread.
std::optional<std::string> why_not_on_firecracker(const store::Machine& saved,
                                                  const store::Machine& offered) {
  const Release needed = release_of(saved.vmm_version);
  if (release_of(offered.vmm_version) != needed)
    return fmt::format("it needs Firecracker {}.{}, and this is {}", needed.first, needed.second,
                       offered.vmm_version);
  if (!saved.host_cpu.empty() && !offered.host_cpu.empty() && saved.host_cpu != offered.host_cpu)
    return fmt::format("it needs the processor model {}, and this is {}", saved.host_cpu, offered.host_cpu);
  const Release kernel = release_of(saved.host_kernel);
  if (!offered.host_kernel.empty() && release_of(offered.host_kernel) < kernel)
    return fmt::format("it needs a host with Linux {}.{} or later, and this has {}", kernel.first,
                       kernel.second, offered.host_kernel);
  return std::nullopt;
}

}  // namespace

std::string how_to_get_qemu() { return how_to_install("qemu-system-x86", "qemu-system-x86-core"); }

std::string how_to_boot_otherwise(const store::Machine& failed) {
  if (failed.accel == "tcg") return {};
  if (failed.vmm == "firecracker" && failed.accel == "kvm")
    return "if Firecracker does not work on this host, run `export AENV_VMM=qemu`";
  return fmt::format(
      "if {} does not work on this host, `export AENV_ACCEL=tcg` emulates guests, which is no security "
      "boundary",
      failed.accel == "pvm" ? "PVM" : "KVM");
}

void record_host(store::Machine& machine, const Program& program) {
  utsname host{};
  ::uname(&host);
  machine.architecture = host.machine;
  machine.vmm_version = program.version;
  if (machine.accel == "tcg") return;
  machine.host_cpu = cpu_identity();
  machine.host_kernel = host.release;
}

std::optional<std::string> why_not_restorable(const store::Machine& saved, const store::Machine& offered) {
  if (architecture_of(saved) != architecture_of(offered))
    return fmt::format("it needs the architecture {:.40}, and this is {}", architecture_of(saved),
                       architecture_of(offered));
  if (saved.vmm == "firecracker") {
    if (auto reason = why_not_on_firecracker(saved, offered)) return reason;
  } else if (release_of(offered.vmm_version) < release_of(saved.vmm_version)) {
    return fmt::format("it needs QEMU {} or later, and this is {}", saved.vmm_version, offered.vmm_version);
  }
  const auto missing = missing_features(saved.cpu_features, offered.cpu_features);
  if (missing.empty()) return std::nullopt;
  return fmt::format("it needs a processor with {}, which this one lacks", join(missing, " "));
}

std::string parse_vmm(std::string_view text) { return parse_choice(text, {"firecracker", "qemu"}); }
std::string parse_accel(std::string_view text) { return parse_choice(text, {"kvm", "pvm", "tcg"}); }

Preference Preference::from(const store::Settings& settings) {
  const auto vmm = settings.find("vmm");
  const auto accel = settings.find("accel");
  return {vmm ? vmm->as(parse_vmm) : "", accel ? accel->as(parse_accel) : ""};
}

Path Host::find(const char* name, const char* key, const char* usual, std::string (*remedy)()) const {
  const auto setting = settings_.find(key);
  const auto path = setting ? find_program(setting->value) : find_bundled_or_in_path(usual);
  if (!path) {
    fail(ErrorCode::kFailed, "{} ({}) is not installed; {}", name, setting ? setting->value : usual,
         setting ? "correct " + setting->origin : remedy());
  }
  return *path;
}

Program Host::find_qemu() const {
  return examine_program(store_, "qemu", find("QEMU", "qemu", "qemu-system-x86_64", how_to_get_qemu));
}

Program Host::find_firecracker(std::string_view accel) const {
  // The builds for PVM run ahead of the releases.
  const bool pvm = accel == "pvm";
  Program program = examine_program(
      store_, "firecracker",
      find("Firecracker", pvm ? "pvm-firecracker" : "firecracker", "firecracker", how_to_get_firecracker));
  const Release release = release_of(program.version);
  if (release < kOldestFirecracker || (release > kNewestFirecracker && !pvm)) {
    fail(ErrorCode::kFailed, "Firecracker {} is not supported, only 1.{} to 1.{}; {}", program.version,
         kOldestFirecracker.second, kNewestFirecracker.second, how_to_get_firecracker());
  }
  return program;
}

std::optional<std::string> Host::why_kvm_unavailable() const {
  if (is_pvm_host())
    return "this is a PVM host, where " + why_pvm_unavailable().value_or("the accelerator is pvm");
  if (!has_cpu_flag("vmx") && !has_cpu_flag("svm")) {
    return "the processor offers neither VT-x nor AMD-V; enable it in the firmware, or nested virtualization "
           "if this host is a VM";
  }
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

std::optional<std::string> Host::why_firecracker_unavailable(const Preference& preference,
                                                             std::string_view accel) const {
  try {
    static_cast<void>(find_firecracker(accel));
  } catch (const Error& error) {
    // A fault that may pass is no reason to give a guest the larger VMM.
    const bool may_pass = error.is_temporary() || error.error_number() != 0 ||
                          error.code() == ErrorCode::kNoAnswer || error.code() == ErrorCode::kDisconnected;
    if (may_pass && preference.vmm.empty() && preference.accel != "tcg" && !why_kvm_unavailable()) throw;
    return error.what();
  }
  if (preference.why_disk_files_unavailable)
    return "Firecracker needs ublk or FUSE for its disks, and " + *preference.why_disk_files_unavailable;
  return std::nullopt;
}

std::string Host::choose_accel(const Preference& preference) const {
  if (preference.vmm == "firecracker" && preference.accel == "tcg")
    fail(ErrorCode::kUsage, "Firecracker cannot emulate; use QEMU with tcg");
  if (preference.vmm == "qemu" && preference.accel == "pvm")
    fail(ErrorCode::kUsage, "QEMU does not run on PVM; use Firecracker with pvm");
  if (preference.accel == "tcg") return "tcg";
  const bool pvm = preference.accel.empty()
                       ? is_pvm_host() && preference.vmm != "qemu" && !why_pvm_unavailable()
                       : preference.accel == "pvm";
  const auto obstacle = pvm ? why_pvm_unavailable() : why_kvm_unavailable();
  if (!obstacle) return pvm ? "pvm" : "kvm";
  if (preference.vmm == "firecracker" && !pvm)
    fail(ErrorCode::kFailed, "Firecracker needs KVM, and {}", *obstacle);
  if (!preference.accel.empty())
    fail(ErrorCode::kFailed, "{} is not usable: {}", pvm ? "PVM" : "KVM", *obstacle);
  return "tcg";
}

Platform Host::choose(const Preference& preference, uint32_t cpus, uint64_t memory_bytes) const {
  // A cold boot takes the size from its snapshot.
  check_size(cpus, memory_bytes);
  store::Machine machine{.vmm = "qemu",
                         .accel = choose_accel(preference),
                         .cpus = cpus,
                         .memory_bytes = memory_bytes,
                         .agent_protocol = agent::kProtocolVersion};
  machine.cpu_features = cpu_features(machine.accel);
  if (machine.accel != "tcg" && preference.vmm != "qemu") {
    const bool required = !preference.vmm.empty() || machine.accel == "pvm";
    const auto obstacle = why_firecracker_unavailable(preference, machine.accel);
    if (required && obstacle) fail(ErrorCode::kFailed, "{}", *obstacle);
    if (required && cpus > kMaxFirecrackerCpus)
      fail(ErrorCode::kUsage, "Firecracker has at most {} CPUs; use --vmm qemu", kMaxFirecrackerCpus);
    if (!obstacle && cpus <= kMaxFirecrackerCpus) machine.vmm = "firecracker";
  }
  const Program program = machine.vmm == "qemu" ? find_qemu() : find_firecracker(machine.accel);
  record_host(machine, program);
  if (machine.vmm == "qemu") {
    describe_qemu_hardware(machine, program);
  } else {
    describe_firecracker_hardware(machine, strictness_from(settings_) != Strictness::kOff &&
                                               ::access("/dev/net/tun", R_OK | W_OK) == 0);
  }
  const auto kernel = machine.accel == "pvm" ? settings_.find("pvm-kernel") : std::nullopt;
  return {program, machine, kernel ? kernel->value : ""};
}

Platform Host::match(const store::Machine& machine) const {
  check_machine(machine);
  const bool pvm = machine.accel == "pvm";
  if (const auto obstacle = machine.accel == "tcg" ? std::nullopt
                            : pvm                  ? why_pvm_unavailable()
                                                   : why_kvm_unavailable()) {
    fail(ErrorCode::kFailed, "it needs {}, and {}", pvm ? "PVM" : "KVM", *obstacle);
  }
  const Program program = machine.vmm == "qemu" ? find_qemu() : find_firecracker(machine.accel);
  Platform platform{program, machine};
  record_host(platform.machine, program);
  store::Machine offered = platform.machine;
  offered.cpu_features = cpu_features(machine.accel);
  if (const auto reason = why_not_restorable(machine, offered)) fail(ErrorCode::kFailed, "{}", *reason);
  return platform;
}

}  // namespace aenv::vmm
