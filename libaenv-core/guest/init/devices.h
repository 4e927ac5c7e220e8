#pragma once

#include "base/file.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

Path disk_device(uint32_t slot);
// Mounts the ext4 filesystem of the disk in a slot. Slot 0 holds the root disk. The folder is made if need
// be.
void mount_disk(uint32_t slot, const Path& folder, bool read_only);
// Waits until the guest has noticed that the disk in a slot is this large.
void await_disk_size(uint32_t slot, uint64_t size_bytes);
// Grows a mounted ext4 filesystem.
void grow_filesystem(const Path& folder, uint64_t size_bytes);

// Waits for the virtio-serial port, and opens it without blocking.
UniqueFd open_serial_port();
UniqueFd listen_vsock();
// Accepts a connection. The result is empty unless the peer is the host.
UniqueFd accept_vsock(int listener);

// Sets the clock, the key of the kernel's random generator, the hostname and /dev/aenv, each only if `hello`
// has a value for it.
void apply_identity(const agent::Hello& hello, int random_device);

}  // namespace aenv::guest
