#pragma once

#include <string_view>

namespace aenv::guest {

// Runs as PID 1 in the initramfs. It loads the modules, mounts the image and the usual filesystems, and makes
// the image the root.
void boot();

// Writes the reason as the console's last line, and ends the VM.
[[noreturn]] void end_guest(std::string_view reason);

// Brings up the loopback interface of the caller's network namespace.
void raise_loopback();

}  // namespace aenv::guest
