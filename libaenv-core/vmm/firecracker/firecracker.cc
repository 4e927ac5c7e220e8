#include "vmm/firecracker/firecracker.h"

#include <thread>

#include "base/json.h"
#include "base/socket.h"
#include "net/layout.h"
#include "vmm/arch/hardware.h"
#include "vmm/driver/boot.h"
#include "vmm/driver/enclose.h"
#include "vmm/firecracker/api.h"
#include "vmm/firecracker/memory_dump.h"
#include "vmm/firecracker/vsock.h"

namespace aenv::vmm {
namespace {

// This is longer than a snapshot may have to wait for a restarted block daemon.
constexpr std::chrono::seconds kCallTimeout{150};
constexpr std::chrono::microseconds kSocketInterval{200};
constexpr uint64_t kMaxDeviceStateBytes = 16 * kMiB;
constexpr uint32_t kGuestCid = 3;

// Before this release, the first connection after a snapshot often hangs.
constexpr Release kFirstWithoutConnectHang{1, 16};

// A snapshot holds some of these names, so they never change.
constexpr const char* kApiSocket = "api.sock";
constexpr const char* kVsockSocket = "vsock.sock";
constexpr const char* kStateIn = "state-in";
constexpr const char* kStateOut = "state-out";
constexpr const char* kMemoryIn = "memory";
constexpr const char* kMemoryOut = "memory-out";
std::string drive_name(size_t slot) { return fmt::format("disk{}", slot); }

// Before 1.14.2, a diff is written at wrong offsets if the guest has memory above the gap at 3 GiB.
bool diffs_large_guests(std::string_view version) {
  return std::pair(release_of(version), version_number(version, 2)) >=
         std::pair<Release, uint64_t>({1, 14}, 2);
}

size_t count_of(const store::Machine& machine, std::string_view device) {
  return static_cast<size_t>(std::count(machine.devices.begin(), machine.devices.end(), device));
}

// A token bucket of size 0 stands for no limit.
Json rate_limiter(const DiskLimits& limits) {
  const auto bucket = [](uint64_t per_second) { return Json{{"size", per_second}, {"refill_time", 1000}}; };
  return {{"bandwidth", bucket(limits.bytes_per_second)}, {"ops", bucket(limits.iops)}};
}

class Firecracker final : public Vmm {
 public:
  explicit Firecracker(const Launch& launch);

  Child& process() override { return *process_; }
  [[nodiscard]] const Confinement& confinement() const override { return enclosure_.confinement(); }
  [[nodiscard]] bool has_network_card() const override { return enclosure_.has_tap(); }
  UniqueFd connect_agent(Deadline deadline) override;
  void announce_disk(size_t slot, uint64_t /*size_bytes*/) override {
    call("PATCH", "/drives/" + drive_name(slot),
         {{"drive_id", drive_name(slot)}, {"path_on_host", drive_name(slot)}});
  }

  void copy_ahead(const MemoryTarget& target) override;
  void stop() override;
  void save(const MemoryTarget& target) override;
  void resume() override;
  std::string collect(const MemoryTarget& target) override;
  void confirm() override;
  [[nodiscard]] std::string_view page_method() const override { return page_method_; }

 private:
  void call(std::string_view method, const std::string& path, const Json& body) {
    api_->call(method, path, body, std::min(launch_deadline_, Deadline::after(kCallTimeout)));
  }
  void expose_files(const Launch& launch);
  UniqueFd connect_api();
  void configure(const Launch& launch);
  void load(const Launch& launch);
  void create_snapshot();

  const Release release_;
  Deadline launch_deadline_;
  Enclosure enclosure_;
  std::optional<Child> process_;
  std::optional<FirecrackerApi> api_;
  UniqueFd vsock_;  // the socket's file
  UniqueFd state_;
  std::optional<MemoryDump> dump_;
  // Firecracker writes to these through the host's page cache.
  std::vector<UniqueFd> block_devices_;

  bool can_diff_;
  // Set when a failed snapshot may have left a gap in Firecracker's log of changed pages. It stays set until
  // a snapshot of all memory is confirmed.
  bool dirty_log_in_doubt_ = false;
  bool agent_connected_ = false;
  bool snapshot_since_stop_ = false;
  std::string_view page_method_;
};

Firecracker::Firecracker(const Launch& launch)
    : release_(release_of(launch.machine.vmm_version)),
      launch_deadline_(launch.deadline),
      enclosure_(make_enclosure(launch)),
      // Without tracking, a diff would hold whatever is resident, and lose what the host has swapped out.
      can_diff_(launch.write_tracking && !accelerator_of(launch.machine).lacks_write_tracking &&
                (diffs_large_guests(launch.program.version) ||
                 launch.machine.memory_bytes <= arch::firecracker::kLowMemoryBytes)) {
  expose_files(launch);
  process_.emplace(enclosure_.spawn({.program = launch.program.path,
                                     .arguments = {"--api-sock", kApiSocket, "--level", "Error"},
                                     .fds = {-1, launch.log_fd, launch.log_fd}}));
  api_.emplace(connect_api());
  state_ = open_file(enclosure_.path_of(kStateOut), O_RDONLY);
  dump_.emplace(open_file(enclosure_.path_of(kMemoryOut), O_RDWR), launch.machine.memory_bytes);

  const bool booting = std::holds_alternative<Boot>(launch.from);
  booting ? configure(launch) : load(launch);
  vsock_ = open_file(enclosure_.path_of(kVsockSocket), O_PATH | O_NOFOLLOW);
  booting ? call("PUT", "/actions", {{"action_type", "InstanceStart"}})
          : call("PATCH", "/vm", {{"state", "Resumed"}});
  launch_deadline_ = Deadline::never();
}

void Firecracker::expose_files(const Launch& launch) {
  for (size_t slot = 0; slot < count_of(launch.machine, "disk"); ++slot) {
    if (slot >= launch.disks.size()) {
      enclosure_.add_scratch(drive_name(slot), 0);
      continue;
    }
    const Path& path = launch.disks[slot].path;
    enclosure_.expose(drive_name(slot), path, Access::kWrite);
    if (std::filesystem::is_block_file(path)) block_devices_.push_back(open_file(path, O_RDONLY));
  }
  if (const auto* boot = std::get_if<Boot>(&launch.from)) {
    enclosure_.expose_shared("kernel", boot->kernel);
    enclosure_.add_file("initramfs", make_initramfs(companion("aenv-guest"), boot->modules));
  } else {
    const auto& restore = std::get<Restore>(launch.from);
    expose_memory(enclosure_, kMemoryIn, restore);
    enclosure_.add_file(kStateIn, restore.device_state);
  }
  // Firecracker syncs these two files while the guest is stopped. They are kept in memory, since a sync to a
  // disk would lengthen the pause.
  enclosure_.add_scratch(kStateOut, kMaxDeviceStateBytes);
  enclosure_.add_scratch(kMemoryOut, launch.machine.memory_bytes);
  if (count_of(launch.machine, "net") > 0) enclosure_.add_tap();
  enclosure_.allow_tkill();
}

UniqueFd Firecracker::connect_api() {
  for (;; std::this_thread::sleep_for(kSocketInterval)) {
    if (wait_readable(process_->pidfd(), Deadline::after({}))) throw firecracker_gone();
    if (UniqueFd socket = try_connect_unix(enclosure_.path_of(kApiSocket))) return socket;
    if (launch_deadline_.passed()) throw Error(ErrorCode::kNoAnswer, "Firecracker does not listen");
  }
}

void Firecracker::configure(const Launch& launch) {
  const store::Machine& machine = launch.machine;
  call("PUT", "/machine-config",
       {{"vcpu_count", machine.cpus},
        {"mem_size_mib", machine.memory_bytes / kMiB},
        {"track_dirty_pages", can_diff_}});
  call("PUT", "/boot-source",
       {{"kernel_image_path", "kernel"},
        {"initrd_path", "initramfs"},
        {"boot_args",
         fmt::format("{} {} AENV_VSOCK=1", kernel_command_line(machine), arch::firecracker::kResetOptions)}});
  for (size_t slot = 0; slot < count_of(machine, "disk"); ++slot) {
    // With the default cache type, the guest's flushes would go nowhere.
    call("PUT", "/drives/" + drive_name(slot),
         {{"drive_id", drive_name(slot)},
          {"path_on_host", drive_name(slot)},
          {"is_root_device", false},
          {"is_read_only", false},
          {"cache_type", "Writeback"},
          {"rate_limiter", rate_limiter(launch.limits)}});
  }
  if (enclosure_.has_tap()) {
    call("PUT", "/network-interfaces/net",
         {{"iface_id", "net"}, {"host_dev_name", net::layout::kTap}, {"guest_mac", "06:00:00:00:00:02"}});
  }
  call("PUT", "/vsock", {{"guest_cid", kGuestCid}, {"uds_path", kVsockSocket}});
  Json balloon{{"amount_mib", 0}, {"deflate_on_oom", true}};
  if (release_ >= kReportsFreePages) balloon["free_page_reporting"] = true;
  call("PUT", "/balloon", balloon);
}

void Firecracker::load(const Launch& launch) {
  if (count_of(launch.machine, "net") > 0 && !enclosure_.has_tap()) {
    fail(ErrorCode::kFailed,
         "the guest has a network card, for which Firecracker needs /dev/net/tun and a network namespace "
         "(see `aenv doctor`); add --cold to boot its disk instead");
  }
  call("PUT", "/snapshot/load",
       {{"snapshot_path", kStateIn},
        {"mem_backend", {{"backend_type", "File"}, {"backend_path", kMemoryIn}}},
        {"track_dirty_pages", can_diff_}});
  // The snapshot includes the rate limits of the VM that it was taken of, so replace them with this VM's.
  for (size_t slot = 0; slot < launch.disks.size(); ++slot) {
    call("PATCH", "/drives/" + drive_name(slot),
         {{"drive_id", drive_name(slot)}, {"rate_limiter", rate_limiter(launch.limits)}});
  }
}

UniqueFd Firecracker::connect_agent(Deadline deadline) {
  if (agent_connected_) return {};
  const Milliseconds attempt_timeout(release_ >= kFirstWithoutConnectHang ? 1000 : 20);
  UniqueFd connection = connect_vsock_agent(fd_path(vsock_.get()), attempt_timeout, deadline);
  agent_connected_ = true;
  return connection;
}

void Firecracker::copy_ahead(const MemoryTarget& target) {
  target.await_guest();
  for (const UniqueFd& device : block_devices_) {
    if (::sync_file_range(device.get(), 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
      fail_errno("writing to the guest's disk");
  }
}

void Firecracker::stop() {
  snapshot_since_stop_ = false;
  call("PATCH", "/vm", {{"state", "Paused"}});
}

// Creating a snapshot also drains the disks, and resets every vsock connection.
void Firecracker::create_snapshot() {
  snapshot_since_stop_ = true;
  agent_connected_ = false;
  can_diff_ = can_diff_ && dump_->holes_are_exact();
  const bool was_in_doubt = std::exchange(dirty_log_in_doubt_, true);
  call("PUT", "/snapshot/create",
       {{"snapshot_type", can_diff_ && !was_in_doubt ? "Diff" : "Full"},
        {"snapshot_path", kStateOut},
        {"mem_file_path", kMemoryOut}});
  dirty_log_in_doubt_ = was_in_doubt;
}

void Firecracker::save(const MemoryTarget& /*target*/) {
  create_snapshot();
  // Firecracker has synced the disks too, but it would only log a failure.
  for (const UniqueFd& device : block_devices_) sync_file(device.get(), "the guest's disk");
}

void Firecracker::resume() {
  try {
    // In 1.16, vsock hangs after a pause with no snapshot, so take one. Its pages stay in the dump for the
    // next snapshot.
    if (!snapshot_since_stop_) create_snapshot();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kVmmRefused) throw;
  }
  call("PATCH", "/vm", {{"state", "Resumed"}});
}

std::string Firecracker::collect(const MemoryTarget& target) {
  const bool whole = !can_diff_ || dirty_log_in_doubt_;
  whole ? dump_->store_differing(target) : dump_->store_written(target);
  page_method_ = whole ? "comparison" : "tracking";
  return read_file(fd_path(state_.get()), kMaxDeviceStateBytes);
}

void Firecracker::confirm() {
  dump_->clear();
  dirty_log_in_doubt_ = false;
}

}  // namespace

std::unique_ptr<Vmm> launch_firecracker(const Launch& launch) {
  return std::make_unique<Firecracker>(launch);
}

}  // namespace aenv::vmm
