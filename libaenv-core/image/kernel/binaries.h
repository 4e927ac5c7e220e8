#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

// Functions that unpack Linux kernels and modules, and read their metadata. Malformed input throws kDamaged.
namespace aenv::kernel {

// A vmlinux with all its debugging information is about half of this.
constexpr uint64_t kMaxFileBytes = 2 * kGiB;

// Undoes gzip, xz, zstd, lz4, lzma or bzip2. Other bytes come back as they are.
std::string decompress(std::string_view bytes);

// Returns the kernel's ELF file. `file` may be that ELF file itself, a compressed copy of it, or a bootable
// image that contains it.
std::string extract_vmlinux(std::string_view file);

// The kernel's version, as `uname -r` would give it.
std::string version_of(std::string_view vmlinux);

struct ModuleInfo {
  std::string kernel_version;
  std::vector<std::string> dependencies;
  std::vector<std::string> soft_dependencies;  // each like "pre: NAME... post: NAME..."
  std::vector<std::string> aliases;
  std::vector<std::string> symbols;  // those that it exports, and their namespaces
};
ModuleInfo describe_module(std::string_view elf);

}  // namespace aenv::kernel
