#include "image/kernel/binaries.h"

#include <elf.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/kernel/archive_reader.h"

namespace aenv::kernel {
namespace {

// Fields of the x86 boot protocol's setup header.
constexpr size_t kSetupSectorsAt = 0x1f1;
constexpr size_t kSetupMagicAt = 0x202;
constexpr size_t kPayloadOffsetAt = 0x248;
constexpr size_t kPayloadLengthAt = 0x24c;

std::string_view slice(std::string_view file, uint64_t offset, uint64_t length) {
  if (offset > file.size() || length > file.size() - offset)
    fail(ErrorCode::kDamaged, "the file is cut short");
  return file.substr(offset, length);
}

template <typename T>
T field(std::string_view file, uint64_t offset) {
  return load_le<T>(as_bytes(slice(file, offset, sizeof(T))).data());
}

bool is_x86_64_elf(std::string_view file) {
  return file.size() >= sizeof(Elf64_Ehdr) && file.starts_with(ELFMAG) && file[EI_CLASS] == ELFCLASS64 &&
         field<uint16_t>(file, offsetof(Elf64_Ehdr, e_machine)) == EM_X86_64;
}

// Empty if there is none. This also finds a file that is cut short, since the section headers come last.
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

std::string_view bzimage_payload(std::string_view file) {
  const uint64_t setup_sectors = field<uint8_t>(file, kSetupSectorsAt);
  const uint64_t start = (setup_sectors + 1) * 512 + field<uint32_t>(file, kPayloadOffsetAt);
  std::string_view payload = slice(file, start, field<uint32_t>(file, kPayloadLengthAt));
  // The payload ends with its uncompressed size, which only gzip counts as part of its own format.
  if (payload.size() >= 4 && !payload.starts_with("\x1f\x8b")) payload.remove_suffix(4);
  return payload;
}

}  // namespace

std::string decompress(std::string_view bytes) {
  ArchiveReader reader(bytes, ArchiveReader::Format::kStream);
  return reader.next() ? reader.read() : std::string();
}

std::string extract_vmlinux(std::string_view file) {
  const bool is_bzimage = file.size() > kPayloadLengthAt && file.substr(kSetupMagicAt, 4) == "HdrS";
  std::string vmlinux = decompress(is_bzimage ? bzimage_payload(file) : file);
  if (!is_x86_64_elf(vmlinux) || elf_section(vmlinux, ".text").empty()) {
    fail(ErrorCode::kDamaged,
         "it is not an x86-64 Linux kernel; give a linux-image package, vmlinuz or vmlinux");
  }
  return vmlinux;
}

std::string version_of(std::string_view vmlinux) {
  constexpr std::string_view kBanner = "Linux version ";
  constexpr size_t kLongestVersion = 64;
  for (size_t at = vmlinux.find(kBanner); at != std::string_view::npos; at = vmlinux.find(kBanner, at + 1)) {
    const std::string_view version = split(vmlinux.substr(at + kBanner.size(), kLongestVersion), ' ').front();
    const bool plain = std::ranges::all_of(version, [](char c) { return c > ' ' && c <= '~' && c != '/'; });
    if (plain && parse_unsigned(version.substr(0, 1))) return std::string(version);
  }
  fail(ErrorCode::kDamaged, "it is a program, but not a Linux kernel");
}

ModuleInfo describe_module(std::string_view elf) {
  if (!is_x86_64_elf(elf)) fail(ErrorCode::kDamaged, "it is not an x86-64 kernel module");
  ModuleInfo info;
  for (std::string_view entry : split(elf_section(elf, ".modinfo"), '\0')) {
    const std::string_view value = entry.substr(entry.find('=') + 1);
    if (entry.starts_with("vermagic=")) info.kernel_version = split(value, ' ').front();
    if (!entry.starts_with("depends=") || value.empty()) continue;
    for (const std::string_view name : split(value, ',')) info.dependencies.emplace_back(name);
  }
  return info;
}

}  // namespace aenv::kernel
