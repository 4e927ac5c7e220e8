#include "image/ext4/volume.h"

#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace aenv::image {

// The I/O manager through which libext2fs reaches an Ext4Volume's device.
struct DeviceChannel {
  // libext2fs gives open() only a name, so the volume that is being opened is passed to it in this variable.
  static inline thread_local Ext4Volume* opening = nullptr;

  static io_manager manager_for(Ext4Volume& volume) {
    static std::once_flag messages_loaded;
    std::call_once(messages_loaded, initialize_ext2_error_table);
    opening = &volume;
    return manager();
  }

  static io_manager manager() {
    static struct_io_manager table = {
        .magic = EXT2_ET_MAGIC_IO_MANAGER,
        .name = "layer stack",
        .open = open,
        .close = close,
        .set_blksize = set_block_size,
        .read_blk = [](io_channel channel, unsigned long block, int count,
                       void* data) { return read(channel, block, count, data); },
        .write_blk = [](io_channel channel, unsigned long block, int count,
                        const void* data) { return write(channel, block, count, data); },
        .flush = [](io_channel) { return errcode_t{0}; },
        .read_blk64 = read,
        .write_blk64 = write,
    };
    return &table;
  }

  static errcode_t open(const char* /*name*/, int /*flags*/, io_channel* channel) {
    *channel = new (std::nothrow) struct_io_channel{.magic = EXT2_ET_MAGIC_IO_CHANNEL,
                                                    .manager = manager(),
                                                    .block_size = 1024,
                                                    .refcount = 1,
                                                    .private_data = opening};
    return *channel == nullptr ? EXT2_ET_NO_MEMORY : 0;
  }

  static errcode_t close(io_channel channel) {
    if (--channel->refcount == 0) delete channel;
    return 0;
  }

  static errcode_t set_block_size(io_channel channel, int size_bytes) {
    channel->block_size = size_bytes;
    return 0;
  }

  template <typename Transfer>
  static errcode_t transfer(io_channel channel, uint64_t block, int count, Transfer&& work) {
    auto& volume = *static_cast<Ext4Volume*>(channel->private_data);
    const auto block_bytes = static_cast<size_t>(channel->block_size);
    // A negative count is in bytes.
    const size_t size_bytes = static_cast<size_t>(std::abs(count)) * (count < 0 ? 1 : block_bytes);
    if (block > UINT64_MAX / block_bytes) return EXT2_ET_BAD_BLOCK_NUM;
    try {
      work(volume.device_, block * block_bytes, size_bytes);
      return 0;
    } catch (...) {
      if (!volume.device_failure_) volume.device_failure_ = std::current_exception();
      return EIO;
    }
  }

  static errcode_t read(io_channel channel, unsigned long long block, int count, void* data) {
    return transfer(channel, block, count, [&](Device& device, uint64_t offset_bytes, size_t size_bytes) {
      device.read(offset_bytes, {static_cast<std::byte*>(data), size_bytes});
    });
  }

  static errcode_t write(io_channel channel, unsigned long long block, int count, const void* data) {
    return transfer(channel, block, count, [&](Device& device, uint64_t offset_bytes, size_t size_bytes) {
      device.write(offset_bytes, {static_cast<const std::byte*>(data), size_bytes});
    });
  }
};

void Device::write(uint64_t /*offset_bytes*/, ByteView /*bytes*/) {
  throw system_error(EROFS, "writing to a sealed stack");
}

Ext4Volume::Ext4Volume(Device& device, Access access) : device_(device) {
  const int flags = EXT2_FLAG_64BITS | (access == Access::kReadWrite ? EXT2_FLAG_RW : 0);
  check(ext2fs_open2("disk", nullptr, flags, 0, 0, DeviceChannel::manager_for(*this), &filesystem_),
        "opening the ext4 filesystem");
}

Ext4Volume::Ext4Volume(Device& device, ext2_super_block parameters) : device_(device) {
  check(ext2fs_initialize("disk", EXT2_FLAG_64BITS, &parameters, DeviceChannel::manager_for(*this),
                          &filesystem_),
        "laying out the ext4 filesystem");
}

Ext4Volume::~Ext4Volume() { ext2fs_free(filesystem_); }

void Ext4Volume::check(errcode_t code, std::string_view doing) {
  if (device_failure_) std::rethrow_exception(std::exchange(device_failure_, nullptr));
  if (code == 0) return;
  if (code == EXT2_ET_BLOCK_ALLOC_FAIL) fail_disk_full("blocks");
  fail(ErrorCode::kDamaged, "{}: {}", doing, error_message(code));
}

void fail_disk_full(std::string_view lacking) {
  throw Error(
      ErrorCode::kDiskFull,
      fmt::format("the image is too large for its disk, which is out of {}; pass a larger --size", lacking),
      ENOSPC);
}

}  // namespace aenv::image
