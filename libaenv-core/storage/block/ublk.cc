#include "storage/block/ublk.h"

#include "base/error.h"
#include "base/text.h"

namespace aenv::block {
namespace {

constexpr size_t kPreparedDevices = 2;

bool has_open(const Path& process, const Path& device) {
  std::error_code error;
  for (std::filesystem::directory_iterator at(process / "fd", error), end; !error && at != end;
       at.increment(error)) {
    std::error_code closed;
    if (std::filesystem::read_symlink(at->path(), closed) == device) return true;
  }
  return false;
}

bool in_use(const Path& device) {
  if (!UniqueFd(::open(device.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC))) return true;
  const std::vector<std::string> names = list_directory("/proc");
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return parse_unsigned(name) && has_open(Path("/proc") / name, device);
  });
}

}  // namespace

class UblkServer::DeviceEndpoint final : public Endpoint {
 public:
  DeviceEndpoint(std::shared_ptr<UblkServer> server, OwnedDevice device, std::shared_ptr<Disk> disk)
      : server_(std::move(server)), id_(device->id()), disk_(std::move(disk)), device_(std::move(device)) {}

  [[nodiscard]] std::string location() const override { return ublk::block_path(id_); }

  void resize(uint64_t size_bytes, const std::function<void()>& grow_disk) override {
    const std::scoped_lock lock(mutex_);
    if (device_->resizable()) {
      grow_disk();
      return server_->control_->update_size(id_, layer::Sector::floor(size_bytes).count());
    }
    if (in_use(location())) {
      fail(ErrorCode::kFailed,
           "{} is open or mounted, and before Linux 6.16 only an unused device can be resized", location());
    }
    grow_disk();
    device_.reset();
    OwnedDevice larger = server_->prepare(id_);
    larger->start(disk_);
    device_ = std::move(larger);
  }

  [[nodiscard]] bool lost() const override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && (!device_ || device_->ended());
  }

 private:
  const std::shared_ptr<UblkServer> server_;
  const ublk::DeviceId id_;
  const std::shared_ptr<Disk> disk_;
  mutable std::mutex mutex_;  // keeps `lost` from looking at `device_` while a resize replaces it
  OwnedDevice device_;
};

UblkServer::UblkServer(uint64_t owner) : owner_(owner) {}

UblkServer::OwnedDevice UblkServer::own(const ublk::DeviceInfo& info) {
  auto device = std::make_unique<ublk::Device>(control_, info);
  const std::scoped_lock lock(mutex_);
  return {device.release(), [this, entry = owned_.insert(info.dev_id)](const ublk::Device* removed) {
            delete removed;
            const std::scoped_lock forgetting(mutex_);
            owned_.erase(entry);
          }};
}

UblkServer::OwnedDevice UblkServer::prepare(ublk::DeviceId id) {
  const std::shared_lock adding(adding_);
  return own(control_->add(ublk::Device::wanted(*control_, id, owner_)));
}

std::unique_ptr<Endpoint> UblkServer::serve(std::shared_ptr<Disk> disk, const std::string& location) {
  OwnedDevice device;
  if (const auto id = ublk::device_at(location); id && !path_exists(ublk::character_path(*id))) {
    try {
      device = prepare(*id);
    } catch (const Error&) {
      // Fall back to any free device number.
    }
  }
  if (const std::scoped_lock lock(mutex_); !device && !prepared_.empty()) {
    device = std::move(prepared_.back());
    prepared_.pop_back();
  }
  if (!device || device->ended()) device = prepare(ublk::kAnyDevice);
  device->start(disk);
  refill_wanted_ = true;
  return std::make_unique<DeviceEndpoint>(shared_from_this(), std::move(device), std::move(disk));
}

std::unique_ptr<Endpoint> UblkServer::resume(std::shared_ptr<Disk> disk, const std::string& location) {
  const std::optional<ublk::DeviceId> id = ublk::device_at(location);
  const std::optional<ublk::DeviceInfo> info = id ? control_->find(*id) : std::nullopt;
  if (!info || info->ublksrv_flags != owner_ || info->state == UBLK_S_DEV_DEAD) return nullptr;
  try {
    OwnedDevice device = own(*info);
    device->recover(disk);
    return std::make_unique<DeviceEndpoint>(shared_from_this(), std::move(device), std::move(disk));
  } catch (const Error&) {
    // Recovery failed. Destroying `device` has removed it, so its users get errors instead of waiting for
    // ever.
    return nullptr;
  }
}

// This tries once after each `serve`, so that a host with no free slot is not asked for a new device at every
// tick.
void UblkServer::refill() {
  if (!refill_wanted_.exchange(false)) return;
  for (;;) {
    if (const std::scoped_lock lock(mutex_); prepared_.size() >= kPreparedDevices) return;
    OwnedDevice device;
    try {
      device = prepare(ublk::kAnyDevice);
    } catch (const Error&) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    prepared_.push_back(std::move(device));
  }
}

void UblkServer::remove_orphans(uint64_t owner) {
  for (const ublk::DeviceId id : ublk::Control::list()) {
    const std::unique_lock no_adding(adding_);
    if (const std::scoped_lock lock(mutex_); owned_.contains(id)) continue;
    if (const auto info = control_->find(id); info && info->ublksrv_flags == owner) control_->remove(id);
  }
}

}  // namespace aenv::block
