#pragma once

namespace aenv::guest {

// Runs as PID 1 in the initramfs. It loads the modules, mounts the image and the usual filesystems, and makes
// the image the root.
void boot();

// Brings up the loopback interface of the caller's network namespace.
void raise_loopback();

}  // namespace aenv::guest
