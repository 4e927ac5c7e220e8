#include <array>

#include "base/distribution.h"
#include "base/json.h"
#include "base/socket.h"
#include "base/text.h"
#include "vmm/arch/hardware.h"
#include "vmm/driver/version.h"
#include "vmm/qemu/process_memory.h"
#include "vmm/qemu/qemu.h"
#include "vmm/qemu/qmp.h"

namespace aenv::vmm {
namespace {

constexpr Release kOldestQemu{6, 0};
constexpr std::array kQemuAccelerators{&kKvm, &kTcg};
// QEMU prints the first message for every guest that has no network, and the second for every restored guest
// that frees memory.
constexpr auto kHarmlessMessages =
    std::to_array<std::string_view>({"has no peer", "Discarding RAM in private file mappings"});

std::string how_to_get_qemu() {
  return how_to_install(arch::qemu::kDebianPackage, arch::qemu::kFedoraPackage);
}

Program find_qemu(const store::Store& store, const store::Settings& settings,
                  const Accelerator& /*accelerator*/) {
  return examine_program(store, kQemuDriver,
                         locate_program(kQemuDriver, settings, "qemu", arch::qemu::kProgram));
}

void ask_capabilities(Qmp& qmp, Program& program) {
  const Deadline deadline = Deadline::after(kProbeTimeout);
  const Json cpu =
      qmp.execute("query-cpu-model-expansion", {{"type", "static"}, {"model", {{"name", "max"}}}}, deadline);
  const Json transport = qmp.execute("device-list-properties", {{"typename", "virtio-mmio"}}, deadline);
  decoding("its reply", [&] {
    for (const auto& [name, value] : cpu.at("model").at("props").items()) {
      if (value == true) program.emulated_features.push_back(name);
    }
    for (const Json& property : transport) {
      if (property.at("name") == kQueueSizeProperty) program.has_queue_size_property = true;
    }
  });
}

Program probe_qemu(const Path& path) {
  Program program{path, ask_version(path)};
  if (release_of(program.version) < kOldestQemu)
    fail(ErrorCode::kFailed, "QEMU {} is too old; install {}.0 or later", program.version, kOldestQemu.first);
  auto [monitor, theirs] = make_socket_pair();
  const UniqueFd messages = make_memory_file("messages");
  const Child qemu(
      {.program = path,
       .arguments = {"-nodefaults", "-no-user-config", "-display", "none", "-machine", "none", "-accel",
                     "tcg", "-chardev", "socket,id=monitor,fd=3", "-qmp", "chardev:monitor"},
       .fds = {-1, -1, messages.get(), theirs.get()},
       .die_with_parent = true});
  theirs.reset();
  try {
    Qmp qmp(std::move(monitor));
    ask_capabilities(qmp, program);
  } catch (const Error& error) {
    const std::string said = last_lines(read_file(fd_path(messages.get())), 2);
    fail(ErrorCode::kFailed, "{} does not say what it offers: {}", path.native(),
         said.empty() ? error.what() : said);
  }
  return program;
}

std::optional<std::string> why_not_on_qemu(const store::Machine& saved, const store::Machine& offered) {
  if (release_of(offered.vmm_version) >= release_of(saved.vmm_version)) return std::nullopt;
  return fmt::format("it needs QEMU {} or later, and this is {}", saved.vmm_version, offered.vmm_version);
}

// QEMU does not log the guest's writes for us. We track them from outside, through the host's kernel.
std::optional<std::string> why_qemu_is_untracked() {
  if (host_tracks_writes()) return std::nullopt;
  return "write tracking needs Linux 6.7, so upgrade the host's kernel; a container also needs "
         "`--security-opt seccomp=unconfined`";
}

}  // namespace

constinit const Driver kQemuDriver{
    .name = "qemu",
    .title = "QEMU",
    .accelerators = kQemuAccelerators,
    .machine_types = arch::qemu::kMachineTypes,
    .agent_device = kSerialAgent,
    .message_prefix = "qemu",
    .harmless_messages = kHarmlessMessages,
    .how_to_install = how_to_get_qemu,
    .find = find_qemu,
    .probe = probe_qemu,
    .describe_hardware = [](store::Machine& machine, const Program& qemu,
                            const store::Settings&) { describe_qemu_hardware(machine, qemu); },
    .why_not_restorable = why_not_on_qemu,
    .takes_memory_device = [](const store::Machine&) { return false; },
    .why_write_tracking_unavailable = why_qemu_is_untracked,
    .launch = launch_qemu,
};

}  // namespace aenv::vmm
