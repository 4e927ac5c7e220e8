#include <array>

#include "base/error.h"
#include "vmm/arch/hardware.h"
#include "vmm/firecracker/firecracker.h"

namespace aenv::vmm {
namespace {

constexpr Release kOldestFirecracker{1, 13};
constexpr Release kNewestFirecracker{1, 16};
constexpr uint32_t kMaxFirecrackerCpus = 32;
constexpr std::array kFirecrackerAccelerators{&kKvm, &kPvm};
constexpr const char* kVsockAgent = "vsock-agent";

std::string how_to_get_firecracker() {
  return "put the firecracker of a 1.16 release from "
         "https://github.com/firecracker-microvm/firecracker/releases in PATH";
}

Program find_firecracker(const store::Store& store, const store::Settings& settings,
                         const Accelerator& accelerator) {
  const bool pvm = &accelerator == &kPvm;
  const Path path =
      locate_program(kFirecrackerDriver, settings, pvm ? "pvm-firecracker" : "firecracker", "firecracker");
  Program program = examine_program(store, kFirecrackerDriver, path);
  const Release release = release_of(program.version);
  // A build for PVM may have a newer version number than any supported release.
  if (release < kOldestFirecracker || (release > kNewestFirecracker && !pvm)) {
    fail(ErrorCode::kFailed, "Firecracker {} is not supported, only 1.{} to 1.{}; {}", program.version,
         kOldestFirecracker.second, kNewestFirecracker.second, how_to_get_firecracker());
  }
  return program;
}

// The network card needs a TAP device, which only a jail can make.
void describe_hardware_here(store::Machine& machine, const Program& /*program*/,
                            const store::Settings& settings) {
  describe_firecracker_hardware(
      machine, strictness_from(settings) != Strictness::kOff && ::access("/dev/net/tun", R_OK | W_OK) == 0);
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

void describe_firecracker_hardware(store::Machine& machine, bool with_network_card) {
  machine.type = arch::firecracker::kMachineType;
  machine.cpu_model = "host";
  machine.devices.assign(kDiskSlots, "disk");
  if (with_network_card) machine.devices.emplace_back("net");
  machine.devices.insert(machine.devices.end(), {kVsockAgent, "balloon"});
}

constinit const Driver kFirecrackerDriver{
    .name = "firecracker",
    .title = "Firecracker",
    .accelerators = kFirecrackerAccelerators,
    .machine_types = arch::firecracker::kMachineTypes,
    .agent_device = kVsockAgent,
    .max_cpus = kMaxFirecrackerCpus,
    .traits = {.needs_disk_files = true,
               .drops_discards = true,
               .writes_through_page_cache = true,
               .opens_tap_by_name = true},
    .how_to_install = how_to_get_firecracker,
    .find = find_firecracker,
    .probe =
        [](const Path& path) {
          return Program{path, ask_version(path)};
        },
    .describe_hardware = describe_hardware_here,
    .why_not_restorable = why_not_on_firecracker,
    .takes_memory_device =
        [](const store::Machine& machine) { return release_of(machine.vmm_version) < kReportsFreePages; },
    // Firecracker gets its log of written pages from KVM.
    .why_write_tracking_unavailable = [] { return std::optional<std::string>(); },
    .launch = launch_firecracker,
};

}  // namespace aenv::vmm
