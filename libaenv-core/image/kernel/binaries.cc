#include "image/kernel/binaries.h"

#include <elf.h>

#include <algorithm>

#include "base/arch.h"
#include "base/error.h"
#include "base/text.h"
#include "image/kernel/archive_reader.h"

namespace aenv::kernel {
namespace {

std::string_view slice(std::string_view file, uint64_t offset, uint64_t length) {
  if (offset > file.size() || length > file.size() - offset)
    fail(ErrorCode::kDamaged, "the file is cut short");
  return file.substr(offset, length);
}

template <typename T>
T field(std::string_view file, uint64_t offset) {
  return load_le<T>(as_bytes(slice(file, offset, sizeof(T))).data());
}

// The content of the named section, or empty if there is none. This also detects a truncated file, since the
// section headers are at the file's end.
std::string_view elf_section(std::string_view elf, std::string_view name) {
  const auto count = field<uint16_t>(elf, offsetof(Elf64_Ehdr, e_shnum));
  const std::string_view headers =
      slice(elf, field<uint64_t>(elf, offsetof(Elf64_Ehdr, e_shoff)), count * sizeof(Elf64_Shdr));
  const auto content = [&](size_t index) {
    return slice(elf, field<uint64_t>(headers, index * sizeof(Elf64_Shdr) + offsetof(Elf64_Shdr, sh_offset)),
                 field<uint64_t>(headers, index * sizeof(Elf64_Shdr) + offsetof(Elf64_Shdr, sh_size)));
  };
  for (size_t index = 0; index < count; ++index) {
    const std::string_view names = content(field<uint16_t>(elf, offsetof(Elf64_Ehdr, e_shstrndx)));
    const size_t start = field<uint32_t>(headers, index * sizeof(Elf64_Shdr) + offsetof(Elf64_Shdr, sh_name));
    if (slice(names, start, names.find('\0', start) - start) == name) return content(index);
  }
  return {};
}

}  // namespace

std::string decompress(std::string_view bytes) {
  ArchiveReader reader(bytes, ArchiveReader::Format::kStream);
  return reader.next() ? reader.read() : std::string();
}

std::string extract_vmlinux(std::string_view file) {
  std::string vmlinux = decompress(arch::unwrap_boot_image(file));
  if (!arch::is_native_elf(vmlinux) || elf_section(vmlinux, ".text").empty()) {
    fail(ErrorCode::kDamaged, "it is not an {} Linux kernel; give a linux-image package, vmlinuz or vmlinux",
         arch::kTitle);
  }
  return vmlinux;
}

std::string version_of(std::string_view vmlinux) {
  constexpr std::string_view kBanner = "Linux version ";
  constexpr size_t kMaxVersionBytes = 64;
  for (size_t at = vmlinux.find(kBanner); at != std::string_view::npos; at = vmlinux.find(kBanner, at + 1)) {
    const std::string_view version =
        split(vmlinux.substr(at + kBanner.size(), kMaxVersionBytes), ' ').front();
    const bool plain = std::ranges::all_of(version, [](char c) { return c > ' ' && c <= '~' && c != '/'; });
    if (plain && parse_unsigned(version.substr(0, 1))) return std::string(version);
  }
  fail(ErrorCode::kDamaged, "it is a program, but not a Linux kernel");
}

ModuleInfo describe_module(std::string_view elf) {
  if (!arch::is_native_elf(elf)) fail(ErrorCode::kDamaged, "it is not an {} kernel module", arch::kTitle);
  ModuleInfo info;
  for (std::string_view entry : split(elf_section(elf, ".modinfo"), '\0')) {
    const std::string_view value = entry.substr(entry.find('=') + 1);
    if (entry.starts_with("vermagic=")) info.kernel_version = split(value, ' ').front();
    if (entry.starts_with("alias=")) info.aliases.emplace_back(value);
    if (entry.starts_with("softdep=")) info.soft_dependencies.emplace_back(value);
    if (!entry.starts_with("depends=") || value.empty()) continue;
    for (const std::string_view name : split(value, ',')) info.dependencies.emplace_back(name);
  }
  for (const std::string_view symbol : split(elf_section(elf, "__ksymtab_strings"), '\0')) {
    if (!symbol.empty()) info.symbols.emplace_back(symbol);
  }
  return info;
}

}  // namespace aenv::kernel
