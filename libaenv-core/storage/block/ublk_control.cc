#include "storage/block/ublk_control.h"

#include <liburing.h>
#include <sys/ioctl.h>

#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "storage/block/export.h"

namespace aenv::block::ublk {
namespace {

constexpr uint32_t kGetFeatures = 0x13;
constexpr uint32_t kRemoveWithoutWaiting = 0x14;
constexpr uint32_t kSetSize = 0x15;

constexpr std::string_view kBlockPrefix = "/dev/ublkb";
constexpr std::string_view kCharacterName = "ublkc";
constexpr int kAddAttempts = 5;

// Stopping a device first writes out its dirty pages.
Deadline command_deadline() { return Deadline::after(std::chrono::minutes(2)); }

ublksrv_ctrl_cmd about(DeviceId id, uint64_t number = 0) {
  return {.dev_id = id, .queue_id = UINT16_MAX, .data = {number}};
}

template <typename T>
ublksrv_ctrl_cmd about(DeviceId id, T* buffer) {
  return {
      .dev_id = id, .queue_id = UINT16_MAX, .len = sizeof(T), .addr = reinterpret_cast<uintptr_t>(buffer)};
}

template <typename Body>
void prepare_command(io_uring_sqe* entry, int fd, uint32_t operation, const Body& body) {
  io_uring_prep_rw(IORING_OP_URING_CMD, entry, fd, nullptr, 0, 0);
  entry->cmd_op = operation;
  std::memcpy(reinterpret_cast<std::byte*>(entry) + offsetof(io_uring_sqe, addr3), &body, sizeof body);
}

std::optional<DeviceId> number_after(std::string_view prefix, std::string_view text) {
  const auto number = text.starts_with(prefix) ? parse_unsigned(text.substr(prefix.size())) : std::nullopt;
  if (!number || *number >= kAnyDevice) return std::nullopt;
  return static_cast<DeviceId>(*number);
}

}  // namespace

Path block_path(DeviceId id) { return fmt::format("{}{}", kBlockPrefix, id); }
Path character_path(DeviceId id) { return fmt::format("/dev/{}{}", kCharacterName, id); }
std::optional<DeviceId> device_at(std::string_view location) { return number_after(kBlockPrefix, location); }

Control::Control() : fd_(open_file("/dev/ublk-control", O_RDWR)) {
  modern_ = send(encode(kGetFeatures), about(kAnyDevice, &features_), command_deadline()) >= 0;
}

uint32_t Control::encode(uint32_t command) const {
  if (!modern_) return command;
  const bool only_reads =
      command == UBLK_CMD_GET_DEV_INFO || command == kGetFeatures || command == kRemoveWithoutWaiting;
  return static_cast<uint32_t>(only_reads ? _IOR('u', command, ublksrv_ctrl_cmd)
                                          : _IOWR('u', command, ublksrv_ctrl_cmd));
}

void Control::prepare_queue_command(io_uring_sqe* entry, int device, uint32_t command,
                                    const ublksrv_io_cmd& body) const {
  prepare_command(entry, device,
                  modern_ ? static_cast<uint32_t>(_IOWR('u', command, ublksrv_io_cmd)) : command, body);
}

// Each command gets a ring of its own, so that a command that waits delays no other, and can be cancelled by
// destroying its ring.
int Control::send(uint32_t operation, const ublksrv_ctrl_cmd& body, Deadline deadline) const noexcept {
  io_uring ring{};
  if (const int error = io_uring_queue_init(1, &ring, IORING_SETUP_SQE128)) return error;
  prepare_command(io_uring_get_sqe(&ring), fd_.get(), operation, body);
  int result = io_uring_submit(&ring);
  if (result == 1) {
    io_uring_cqe* completion = nullptr;
    do {
      __kernel_timespec left{.tv_sec = (deadline.poll_timeout_ms() + 999) / 1000};
      result = io_uring_wait_cqe_timeout(&ring, &completion, &left);
    } while (result == -EINTR);
    if (result == 0) result = completion->res;
  }
  io_uring_queue_exit(&ring);
  return result;
}

void Control::require(uint32_t command, const ublksrv_ctrl_cmd& body, std::string_view doing) const {
  const int result = send(encode(command), body, command_deadline());
  if (result < 0) throw system_error(-result, fmt::format("{} {}", doing, block_path(body.dev_id).native()));
}

void add_with_retries(const std::function<int()>& try_to_add) {
  for (int attempt = 1;; ++attempt) {
    const int error = -try_to_add();
    if (error <= 0) return;
    // A device that was just removed gives up its slot and its number a moment later.
    if (attempt < kAddAttempts && (error == EACCES || error == ENOSPC || error == EEXIST)) {
      std::this_thread::sleep_for(Milliseconds(10 << attempt));
      continue;
    }
    if (error != EACCES && error != ENOSPC && error != EPERM)
      throw system_error(error, "adding a ublk device");
    throw Error(ErrorCode::kNoFreeDevice,
                fmt::format("adding a ublk device: {}; either all slots are taken (raise "
                            "/sys/module/ublk_drv/parameters/ublks_max) or this process lacks permission",
                            std::strerror(error)));
  }
}

DeviceInfo Control::add(const DeviceInfo& wanted) const {
  DeviceInfo info{};
  add_with_retries([&] {
    info = wanted;
    return send(encode(UBLK_CMD_ADD_DEV), about(wanted.dev_id, &info), command_deadline());
  });
  return info;
}

std::optional<DeviceInfo> Control::find(DeviceId id) const {
  DeviceInfo info{};
  if (send(encode(UBLK_CMD_GET_DEV_INFO), about(id, &info), command_deadline()) < 0) return std::nullopt;
  return info;
}

std::vector<DeviceId> Control::list() {
  std::vector<DeviceId> ids;
  for (const std::string& name : list_directory("/sys/class/ublk-char")) {
    if (const auto id = number_after(kCharacterName, name)) ids.push_back(*id);
  }
  return ids;
}

void Control::start(DeviceId id, const ublk_params& parameters) const {
  require(UBLK_CMD_SET_PARAMS, about(id, &parameters), "describing");
  require(UBLK_CMD_START_DEV, about(id, static_cast<uint64_t>(::getpid())), "starting");
}

void Control::update_size(DeviceId id, uint64_t sectors) const {
  require(kSetSize, about(id, sectors), "resizing");
}

void Control::begin_recovery(DeviceId id) const {
  const Deadline deadline = Deadline::after(std::chrono::seconds(30));
  for (;;) {
    const int result = send(encode(UBLK_CMD_START_USER_RECOVERY), about(id), deadline);
    if (result >= 0) return;
    if (result != -EBUSY || deadline.passed())
      throw system_error(-result, "recovering " + block_path(id).native());
    std::this_thread::sleep_for(Milliseconds(10));
  }
}

void Control::end_recovery(DeviceId id) const {
  require(UBLK_CMD_END_USER_RECOVERY, about(id, static_cast<uint64_t>(::getpid())), "recovering");
}

void Control::stop(DeviceId id) const noexcept {
  [[maybe_unused]] const int result = send(encode(UBLK_CMD_STOP_DEV), about(id), command_deadline());
}

void Control::remove(DeviceId id) const noexcept {
  if (modern_) {
    const int result = send(encode(kRemoveWithoutWaiting), about(id), command_deadline());
    if (result >= 0 || result == -ENODEV) return;
  }
  // An older kernel also removes the device at once, but then blocks the command until the device's last user
  // has closed it. The short deadline ends that wait.
  [[maybe_unused]] const int result =
      send(encode(UBLK_CMD_DEL_DEV), about(id), Deadline::after(std::chrono::seconds(2)));
}

}  // namespace aenv::block::ublk
