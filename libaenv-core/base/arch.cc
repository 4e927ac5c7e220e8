#include "base/arch.h"

#include <elf.h>

#include "base/bytes.h"
#include "base/error.h"

namespace aenv::arch {
namespace {

// Fields of the x86 boot protocol's setup header.
constexpr size_t kSetupSectorsAt = 0x1f1;
constexpr size_t kSetupMagicAt = 0x202;
constexpr size_t kPayloadOffsetAt = 0x248;
constexpr size_t kPayloadLengthAt = 0x24c;
constexpr uint64_t kSetupSectorBytes = 512;

std::string_view part_of_image(std::string_view file, uint64_t offset, uint64_t length) {
  if (offset > file.size() || length > file.size() - offset)
    fail(ErrorCode::kDamaged, "the file is cut short");
  return file.substr(offset, length);
}

template <typename T>
T header_field(std::string_view file, uint64_t offset) {
  return load_le<T>(as_bytes(part_of_image(file, offset, sizeof(T))).data());
}

}  // namespace

bool is_native_elf(std::string_view file) {
  return file.size() >= sizeof(Elf64_Ehdr) && file.starts_with(ELFMAG) && file[EI_CLASS] == ELFCLASS64 &&
         header_field<uint16_t>(file, offsetof(Elf64_Ehdr, e_machine)) == EM_X86_64;
}

std::string_view unwrap_boot_image(std::string_view file) {
  if (file.size() <= kPayloadLengthAt || file.substr(kSetupMagicAt, 4) != "HdrS") return file;
  const uint64_t setup_sectors = header_field<uint8_t>(file, kSetupSectorsAt);
  const uint64_t start =
      (setup_sectors + 1) * kSetupSectorBytes + header_field<uint32_t>(file, kPayloadOffsetAt);
  std::string_view payload = part_of_image(file, start, header_field<uint32_t>(file, kPayloadLengthAt));
  // The payload ends with its uncompressed size, which only gzip counts as part of its own format.
  if (payload.size() >= 4 && !payload.starts_with("\x1f\x8b")) payload.remove_suffix(4);
  return payload;
}

}  // namespace aenv::arch
