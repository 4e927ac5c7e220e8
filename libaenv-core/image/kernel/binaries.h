#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

// What Linux's own binaries say of themselves. Anything malformed is kDamaged.
namespace aenv::kernel {

// A vmlinux with all its debugging information is about half of this.
constexpr uint64_t kLargestFileBytes = 2 * kGiB;

// Undoes gzip, xz, zstd, lz4, lzma or bzip2. Other bytes come back as they are.
std::string decompress(std::string_view bytes);

// The x86-64 ELF file that `file` is, or holds as a bzImage or in compressed form.
std::string extract_vmlinux(std::string_view file);

// As `uname -r` would give it.
std::string version_of(std::string_view vmlinux);

struct ModuleInfo {
  std::string kernel_version;
  std::vector<std::string> dependencies;
};
ModuleInfo describe_module(std::string_view elf);

}  // namespace aenv::kernel
