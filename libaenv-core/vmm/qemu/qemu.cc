#include "vmm/qemu/qemu.h"

#include <algorithm>

#include "base/json.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/timeline.h"
#include "vmm/arch/cpu.h"
#include "vmm/arch/hardware.h"
#include "vmm/driver/boot.h"
#include "vmm/driver/enclose.h"
#include "vmm/qemu/boot_timer.h"
#include "vmm/qemu/memory_copier.h"
#include "vmm/qemu/preload.h"
#include "vmm/qemu/qmp.h"
#include "vmm/qemu/socket_broker.h"

namespace aenv::vmm {
namespace {

// This is longer than a stop may have to wait for a restarted block daemon.
constexpr std::chrono::seconds kCommandTimeout{150};
constexpr uint64_t kMaxMigrationStreamBytes = 64 * kMiB;

// The descriptors that QEMU is started with.
enum { kAgentFd = kBrokerSocketFd + 1, kMonitorFd, kSpareMonitorFd, kStateOutFd, kStateInFd, kTapFd };

// The NBD socket of each disk, by slot. A disk that has none gets an empty path.
std::vector<Path> nbd_sockets_of(const std::vector<Disk>& disks) {
  std::vector<Path> sockets;
  for (size_t slot = 0; slot < disks.size(); ++slot) {
    if (!disks[slot].nbd_name) continue;
    sockets.resize(slot);
    sockets.push_back(disks[slot].path);
  }
  return sockets;
}

class Qemu final : public Vmm {
 public:
  explicit Qemu(const Launch& launch);

  Child& process() override { return *process_; }
  [[nodiscard]] const Confinement& confinement() const override { return enclosure_.confinement(); }
  [[nodiscard]] bool has_network_card() const override { return true; }
  UniqueFd connect_agent(Deadline /*deadline*/) override { return std::move(agent_); }
  void announce_disk(size_t slot, uint64_t size_bytes) override {
    execute("block_resize", {{"node-name", disk_file_name(slot)}, {"size", size_bytes}});
  }

  void copy_ahead(const MemoryTarget& target) override { copier().copy_ahead(target); }
  void stop() override { execute("stop"); }
  void save(const MemoryTarget& target) override;
  void resume() override { execute("cont"); }
  std::string collect(const MemoryTarget& target) override;
  void confirm() override { copier().confirm(); }
  [[nodiscard]] std::string_view page_method() const override {
    return !copier_ ? "" : copier_->tracking() ? "tracking" : "comparison";
  }

 private:
  Json execute(std::string_view command, const Json& arguments = {}) {
    return qmp_->execute(command, arguments, Deadline::after(kCommandTimeout));
  }
  std::vector<std::string> expose_files_and_list_options(const Launch& launch);
  void limit_disks(const Launch& launch);
  bool receive_tracker(int socket, bool wanted);
  MemoryCopier& copier();

  const uint64_t memory_bytes_;
  const bool direct_io_;
  const bool on_kvm_;
  Enclosure enclosure_;
  UniqueFd state_;
  UniqueFd agent_;
  UniqueFd userfaultfd_;
  std::optional<SocketBroker> broker_;
  std::optional<Child> process_;
  std::optional<Qmp> qmp_;
  std::optional<MemoryCopier> copier_;
};

std::vector<std::string> Qemu::expose_files_and_list_options(const Launch& launch) {
  std::vector<std::string> options =
      qemu_machine_options(launch.program, launch.machine, launch.disks, launch.tap_fd >= 0);
  const auto add = [&](const char* option, std::string value) {
    options.insert(options.end(), {option, std::move(value)});
  };
  for (size_t slot = 0; slot < launch.disks.size(); ++slot) {
    const Disk& disk = launch.disks[slot];
    enclosure_.expose(disk_file_name(slot), disk.nbd_name ? disk.path.parent_path() : disk.path,
                      disk.nbd_name ? Access::kRead : Access::kWrite);
  }
  enclosure_.add_data_folder(kQemuDataFolder);
  enclosure_.expose("preload.so", companion("aenv-qemu-preload.so"), Access::kRead);
  if (const auto* boot = std::get_if<Boot>(&launch.from)) {
    enclosure_.expose_shared("kernel", boot->kernel);
    enclosure_.add_file("initramfs", make_initramfs(companion("aenv-guest"), boot->modules));
    // If a restored guest has this feature, QEMU 7.2 crashes when the guest resets its card, as in a reboot.
    // A restore still offers the feature, since the guests of the first release have taken it.
    add("-global", "virtio-net-device.guest_announce=off");
    add("-kernel", "kernel");
    add("-initrd", "initramfs");
    add("-append", kernel_command_line(launch.machine));
    add("-object", fmt::format("memory-backend-ram,id=ram,size={}", memory_bytes_));
  } else {
    expose_memory(enclosure_, kMemoryFile, std::get<Restore>(launch.from));
    add("-object",
        fmt::format("memory-backend-file,id=ram,size={},mem-path={},share=off", memory_bytes_, kMemoryFile));
    add("-incoming", "defer");
  }
  add("-chardev", "stdio,id=console,signal=off");
  add("-chardev", fmt::format("socket,id=agent,fd={}", int{kAgentFd}));
  add("-chardev", fmt::format("socket,id=monitor,fd={}", int{kMonitorFd}));
  add("-qmp", "chardev:monitor");
  add("-chardev", fmt::format("socket,id=spare,fd={},server=on,wait=off", int{kSpareMonitorFd}));
  add("-qmp", "chardev:spare");
  add("-add-fd", fmt::format("fd={},set=1", int{kStateOutFd}));
  if (launch.tap_fd >= 0) add("-netdev", fmt::format("tap,id=tap,fd={}", int{kTapFd}));
  options.emplace_back("-S");
  return options;
}

Qemu::Qemu(const Launch& launch)
    : memory_bytes_(launch.machine.memory_bytes),
      direct_io_(std::ranges::any_of(launch.disks, [](const Disk& disk) { return !disk.nbd_name; })),
      on_kvm_(!is_emulated(launch.machine)),
      enclosure_(make_enclosure(launch)),
      state_(make_memory_file("device state")) {
  const auto* restore = std::get_if<Restore>(&launch.from);
  const auto tsc_mhz = restore != nullptr && is_emulated(launch.machine)
                           ? arch::foreign_tsc_mhz(launch.machine.cpu_features, arch::emulated_cpu_features())
                           : std::nullopt;
  std::vector<std::string> environment{"LD_PRELOAD=./preload.so"};
  if (tsc_mhz) environment.push_back(fmt::format("{}={}", kTscRateVariable, *tsc_mhz));
  auto [preload, their_preload] = make_socket_pair();
  UniqueFd state_in;
  {
    auto [broker, their_broker] = make_socket_pair();
    auto [agent, their_agent] = make_socket_pair();
    auto [monitor, their_monitor] = make_socket_pair();
    const UniqueFd spare_monitor = listen_unix(launch.folder / "qmp.sock");
    UniqueFd their_state_in;
    std::tie(state_in, their_state_in) = make_socket_pair();
    state_ = open_file(fd_path(state_.get()), O_WRONLY);  // QEMU accepts only a write-only descriptor here
    process_.emplace(
        enclosure_.spawn({.program = launch.program.path,
                          .arguments = expose_files_and_list_options(launch),
                          .environment = environment,
                          .fds = {-1, launch.log_fd, launch.log_fd, their_preload.get(), their_broker.get(),
                                  their_agent.get(), their_monitor.get(), spare_monitor.get(), state_.get(),
                                  their_state_in.get(), launch.tap_fd}}));
    if (const auto sockets = nbd_sockets_of(launch.disks); !sockets.empty() && !enclosure_.may_connect())
      broker_.emplace(std::move(broker), sockets);
    step_done("confining and running the VMM");
    agent_ = std::move(agent);
    qmp_.emplace(std::move(monitor));
  }
  if (restore != nullptr) {
    qmp_->load_state(kStateInFd, std::move(state_in), as_bytes(restore->device_state), launch.deadline);
  } else {
    qmp_->execute("query-status", {}, launch.deadline);  // receive_tracker needs QEMU to have answered once
  }
  qmp_->post("set_link", {{"name", "net"}, {"up", launch.tap_fd >= 0}}, launch.deadline);
  limit_disks(launch);
  const bool preloaded = receive_tracker(preload.get(), launch.write_tracking);
  if (!preloaded && restore != nullptr && restore->memory_is_plain_file) {
    fail(ErrorCode::kFailed,
         "{} did not load our library, and could damage memory that other VMs share; use a "
         "dynamically linked QEMU, or make FUSE available",
         launch.program.path.native());
  }
  if (!preloaded && tsc_mhz) {
    fail(ErrorCode::kFailed,
         "{} did not load our library, and the guest's clock would run wrong on this processor; use a "
         "dynamically linked QEMU",
         launch.program.path.native());
  }
  qmp_->execute("cont", {}, launch.deadline);
  if (restore == nullptr && is_emulated(launch.machine)) ensure_timer_calibrated(*qmp_, launch.deadline);
}

void Qemu::limit_disks(const Launch& launch) {
  if (launch.limits.iops == 0 && launch.limits.bytes_per_second == 0) return;
  Json limits{{"iops", launch.limits.iops}, {"bps", launch.limits.bytes_per_second}};
  for (const char* unused : {"iops_rd", "iops_wr", "bps_rd", "bps_wr"}) limits[unused] = 0;
  for (size_t slot = 0; slot < launch.disks.size(); ++slot) {
    limits["id"] = disk_file_name(slot) + "-device";
    qmp_->post("block_set_io_throttle", limits, launch.deadline);
  }
}

// Returns whether QEMU has loaded our library, and keeps the userfaultfd that the library sent if it is
// `wanted`. QEMU has answered a command by now, so a library that was loaded has already sent its byte.
bool Qemu::receive_tracker(int socket, bool wanted) {
  if (!wait_readable(socket, Deadline::after({}))) return false;
  std::byte byte{};
  std::vector<UniqueFd> fds;
  const size_t count = receive_some(socket, {&byte, 1}, "QEMU", Deadline::never(), fds);
  if (wanted && !fds.empty()) userfaultfd_ = std::move(fds.front());
  return count == 1;
}

// Tracking begins with the first snapshot, which needs every written page anyway. Until then it would only
// slow the guest, since the kernel maps tracked memory a page at a time.
MemoryCopier& Qemu::copier() {
  if (copier_) return *copier_;
  // "Host virtual address for 0x100000 (ram) is 0x7f5a9c100000"
  const Json reply = execute("human-monitor-command",
                             {{"command-line", fmt::format("gpa2hva {:#x}", arch::qemu::kPlainRamAddress)}});
  const std::string answer = reply.is_string() ? reply.get<std::string>() : "";
  const size_t number = answer.rfind(" is 0x");
  const auto address =
      number == std::string::npos ? std::nullopt : parse_unsigned(trim(answer.substr(number + 6)), 16);
  if (!address) fail(ErrorCode::kFailed, "QEMU does not say where the guest's memory is: {}", answer);
  ProcessMemory memory(process_->pid(), *address - arch::qemu::kPlainRamAddress, memory_bytes_);
  if (userfaultfd_) memory.start_tracking(std::move(userfaultfd_));
  return copier_.emplace(std::move(memory), MemoryCopier::Options{.may_copy_ahead = !direct_io_,
                                                                  .counts_reads_as_writes = on_kvm_});
}

void Qemu::save(const MemoryTarget& target) {
  ::lseek(state_.get(), 0, SEEK_SET);
  // Despite its name, this needs no Xen. Saving may write to guest memory, so the pages are read afterwards.
  execute("xen-save-devices-state", {{"filename", "/dev/fdset/1"}, {"live", false}});
  step_done("paused: saving the device state");
  copier().save(target);
}

std::string Qemu::collect(const MemoryTarget& target) {
  copier().collect(target);
  return read_file(fd_path(state_.get()), kMaxMigrationStreamBytes);
}

}  // namespace

std::unique_ptr<Vmm> launch_qemu(const Launch& launch) { return std::make_unique<Qemu>(launch); }

}  // namespace aenv::vmm
