#include "vmm/firecracker/memory_dump.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/mapping.h"
#include "storage/layer/import.h"
#include "vmm/driver/page_set.h"

namespace aenv::vmm {
namespace {

constexpr const char* kName = "the guest's saved memory";
constexpr uint64_t kDumpBatchBytes = 512 * kKiB;
// The constructor probes whether holes are exact, with a file of this size, which is larger than a huge page.
constexpr uint64_t kProbeBytes = 4 * kMiB;

layer::FileSource source_of(const UniqueFd& file) {
  return {checked_fd(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0), kName), kName};
}

// Calls `use(offset_bytes, bytes)` on all that is not a hole, in whole pages.
template <typename Use>
void read_data(const layer::FileSource& source, uint64_t memory_bytes, Use&& use) {
  if (source.size_bytes() != memory_bytes)
    fail(ErrorCode::kFailed, "{} is not the size of its memory", kName);
  const Mapping buffer = Mapping::anonymous(kDumpBatchBytes);
  for (const layer::ByteRange& range : layer::data_ranges(source)) {
    for (uint64_t at = range.offset_bytes; at < range.end_bytes(); at += kDumpBatchBytes) {
      const MutableBytes bytes = buffer.bytes().first(std::min(kDumpBatchBytes, range.end_bytes() - at));
      source.read(at, bytes);
      use(at, bytes);
    }
  }
}

}  // namespace

MemoryDump::MemoryDump(UniqueFd file, uint64_t memory_bytes)
    : file_(std::move(file)), memory_bytes_(memory_bytes) {
  if (::ftruncate(file_.get(), kProbeBytes) != 0) fail_errno("{}", kName);
  const std::byte zero{};
  pwrite_all(file_.get(), {&zero, 1}, kPageBytes, kName);
  const auto ranges = layer::data_ranges(source_of(file_));
  probe_was_exact_ =
      ranges.size() == 1 && ranges[0].offset_bytes == kPageBytes && ranges[0].length_bytes == kPageBytes;
  clear();
}

// The probe alone proves little: the kernel falls back to a small page whenever no huge one is free.
bool MemoryDump::holes_are_exact() const {
  struct stat status {};
  return probe_was_exact_ && ::fstat(file_.get(), &status) == 0 && !may_get_huge_pages(status.st_nlink == 0);
}

bool may_get_huge_pages(bool is_memfd, const Path& folder) {
  // The file lists the choices, with brackets around the one in force.
  const auto is_set_to = [](const Path& file, std::string_view choice) {
    return read_file_if_exists(file).value_or("").find(fmt::format("[{}]", choice)) != std::string::npos;
  };
  if (is_set_to(folder / "shmem_enabled", "force")) return true;
  if (!is_memfd) return false;
  std::vector<Path> files{folder / "shmem_enabled"};
  for (const std::string& size : list_directory(folder)) files.push_back(folder / size / "shmem_enabled");
  return std::ranges::any_of(
      files, [&](const Path& file) { return is_set_to(file, "always") || is_set_to(file, "within_size"); });
}

void MemoryDump::store_written(const MemoryTarget& target) const {
  read_data(source_of(file_), memory_bytes_,
            [&](uint64_t offset_bytes, ByteView bytes) { target.layer.write_sparse(offset_bytes, bytes); });
}

void MemoryDump::store_differing(const MemoryTarget& target) const {
  const layer::Stack previous = target.open_previous();
  const Mapping before = Mapping::anonymous(kDumpBatchBytes);
  read_data(source_of(file_), memory_bytes_, [&](uint64_t offset_bytes, ByteView bytes) {
    previous.read_padded(offset_bytes, before.bytes().first(bytes.size()));
    for (uint64_t at = 0; at < bytes.size(); at += kPageBytes) {
      const ByteView page = bytes.subspan(at, kPageBytes);
      if (std::memcmp(page.data(), &before.bytes()[at], kPageBytes) != 0)
        target.layer.write_sparse(offset_bytes + at, page);
    }
  });
}

void MemoryDump::clear() const {
  if (::ftruncate(file_.get(), 0) != 0) fail_errno("emptying {}", kName);
}

}  // namespace aenv::vmm
