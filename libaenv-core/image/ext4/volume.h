#pragma once

#include <exception>
#include <string_view>

#include "base/bytes.h"
#include "image/ext4/libext2fs.h"

namespace aenv::image {

// The disk under a filesystem. Ranges are whole sectors, and failures are thrown.
class Device {
 public:
  virtual ~Device() = default;
  virtual void read(uint64_t offset_bytes, MutableBytes buffer) = 0;
  // The default throws EROFS.
  virtual void write(uint64_t offset_bytes, ByteView bytes);
};

// A libext2fs filesystem handle whose I/O goes to a Device, which must outlive it. Only one thread may use it
// at a time. The destructor writes nothing.
class Ext4Volume {
 public:
  enum class Access { kReadOnly, kReadWrite };

  // Throws kDamaged if the device holds no ext4.
  Ext4Volume(Device& device, Access access);
  // A handle for a filesystem that is yet to be written, laid out according to `parameters`.
  Ext4Volume(Device& device, ext2_super_block parameters);
  Ext4Volume(const Ext4Volume&) = delete;
  Ext4Volume& operator=(const Ext4Volume&) = delete;
  ~Ext4Volume();

  [[nodiscard]] ext2_filsys get() const { return filesystem_; }
  ext2_filsys operator->() const { return filesystem_; }

  // Checks the result of a libext2fs call. If the device threw an exception during the call, that is
  // rethrown. Otherwise a libext2fs error is thrown as kDiskFull if the filesystem is full, or else as
  // kDamaged.
  void check(errcode_t code, std::string_view doing);

 private:
  friend struct DeviceChannel;

  Device& device_;
  std::exception_ptr device_failure_;  // exceptions must not unwind through the C library
  ext2_filsys filesystem_ = nullptr;
};

[[noreturn]] void fail_disk_full(std::string_view lacking);

}  // namespace aenv::image
