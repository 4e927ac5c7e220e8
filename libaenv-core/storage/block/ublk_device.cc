#include "storage/block/ublk_device.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "storage/block/ublk_queue.h"

namespace aenv::block::ublk {
namespace {

// These numbers are small to save memory: a host has a device for each VM, and every tag of every queue has
// its own buffer.
constexpr uint16_t kQueues = 2;
constexpr uint16_t kQueueDepth = 64;
constexpr uint32_t kMaxRequestBytes = 256 * kKiB;
constexpr auto kMaxDiscardSectors = static_cast<uint32_t>(layer::Sector::floor(kGiB).count());

ublk_params parameters_for(const Disk& disk, const DeviceInfo& info) {
  ublk_params parameters{
      .len = sizeof parameters,
      .types = UBLK_PARAM_TYPE_BASIC,
      .basic = {.attrs = UBLK_ATTR_READ_ONLY,
                .logical_bs_shift = 9,
                .physical_bs_shift = 12,
                .io_opt_shift = 12,
                .io_min_shift = 12,
                .max_sectors = static_cast<uint32_t>(layer::Sector::floor(info.max_io_buf_bytes).count()),
                .dev_sectors = layer::Sector::floor(disk.size_bytes()).count()}};
  if (disk.writable()) {
    parameters.basic.attrs = UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA;
    parameters.types |= UBLK_PARAM_TYPE_DISCARD;
    parameters.discard = {.discard_granularity = layer::kPageBytes,
                          .max_discard_sectors = kMaxDiscardSectors,
                          .max_write_zeroes_sectors = kMaxDiscardSectors,
                          .max_discard_segments = 1};
  }
  return parameters;
}

// An I/O scheduler on the device would only delay requests on their way to the scheduler of the host's disk.
// Changing the setting is slow and seldom needed, so this reads it first.
void use_no_scheduler(DeviceId id) {
  const Path setting = "/sys/block" / block_path(id).filename() / "queue/scheduler";
  if (read_file_if_exists(setting).value_or("[none]").find("[none]") != std::string::npos) return;
  const UniqueFd fd(::open(setting.c_str(), O_WRONLY | O_CLOEXEC));
  if (fd) write_all(fd.get(), as_bytes("none"), setting.native());
}

}  // namespace

DeviceInfo Device::wanted(const Control& control, DeviceId id, uint64_t owner) {
  // A kernel clears the flags that it does not know. With REISSUE, the kernel resends the requests that a
  // dead daemon left open. Repeating such a request is harmless, since it was never answered.
  uint64_t flags = UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE;
  // A guest may have written the partition table, so kNoPartitionScan keeps the host's kernel from parsing
  // that untrusted data.
  for (const uint64_t features :
       {kUpdateSize, kUserCopy, kUserCopy | kAutoBufferRegistration, kNoPartitionScan}) {
    if (control.offers(features)) flags |= features;
  }
  return {.nr_hw_queues = kQueues,
          .queue_depth = kQueueDepth,
          .max_io_buf_bytes = kMaxRequestBytes,
          .dev_id = id,
          .ublksrv_pid = ::getpid(),
          .flags = flags,
          .ublksrv_flags = owner};
}

Device::Device(std::shared_ptr<const Control> control, const DeviceInfo& info)
    : control_(std::move(control)), info_(info) {
  ScopeExit undo([this] { remove(); });
  if (info_.state != UBLK_S_DEV_DEAD) control_->begin_recovery(id());
  stop_event_ = checked_fd(::eventfd(0, EFD_CLOEXEC), "making an eventfd");
  fd_ = open_file(character_path(id()), O_RDWR);
  if (info_.state == UBLK_S_DEV_DEAD) start_queues();
  undo.dismiss();
}

Device::~Device() { remove(); }

void Device::start_queues() {
  const auto disk = [this] {
    const std::scoped_lock lock(mutex_);
    return disk_;
  };
  std::vector<std::future<void>> started;
  for (uint16_t queue = 0; queue < info_.nr_hw_queues; ++queue) {
    std::promise<void> ready;
    started.push_back(ready.get_future());
    queues_.emplace_back(
        [this, setup = QueueSetup{control_.get(), info_, fd_.get(), queue, stop_event_.get(), disk},
         ready = std::move(ready)]() mutable {
          serve_queue(setup, std::move(ready));
          ended_ = true;
        });
  }
  for (std::future<void>& queue : started) queue.get();
}

void Device::set_disk(std::shared_ptr<Disk> disk) {
  const std::scoped_lock lock(mutex_);
  disk_ = std::move(disk);
}

void Device::start(std::shared_ptr<Disk> disk) {
  const ublk_params parameters = parameters_for(*disk, info_);
  set_disk(std::move(disk));
  control_->start(id(), parameters);
  use_no_scheduler(id());
}

// Set the disk first, since a request may arrive as soon as a queue has asked for one.
void Device::recover(std::shared_ptr<Disk> disk) {
  set_disk(std::move(disk));
  start_queues();
  control_->end_recovery(id());
}

// The queues keep running until the device has stopped, since stopping writes out its dirty pages.
void Device::remove() noexcept {
  // Even if someone else has removed the device, its number cannot be reused while we have it open.
  control_->stop(id());
  if (stop_event_) ::eventfd_write(stop_event_.get(), 1);
  queues_.clear();
  const std::optional<DeviceInfo> now = control_->find(id());
  fd_.reset();
  if (now && now->ublksrv_flags == info_.ublksrv_flags) control_->remove(id());
}

}  // namespace aenv::block::ublk
