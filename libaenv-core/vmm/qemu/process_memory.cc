#include "vmm/qemu/process_memory.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <climits>

#include "base/error.h"
#include "base/file.h"
#include "base/mapping.h"

namespace aenv::vmm {
namespace {

// The interface of Linux 6.7, which is newer than the headers that we build with.
constexpr uint64_t kFeatureProtectUnpopulated = 1 << 13;
constexpr uint64_t kFeatureProtectAsync = 1 << 15;
constexpr uint64_t kIsWritten = 1 << 1, kIsFile = 1 << 2, kIsPresent = 1 << 3, kIsSwapped = 1 << 4;
constexpr uint64_t kScanProtectMatching = 1 << 0, kScanCheckAsync = 1 << 1;

struct ScanRegion {
  uint64_t start, end, categories;
};

struct ScanRequest {
  uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
  uint64_t inverted, required, any_of, returned;
};
constexpr unsigned long kPagemapScan = _IOWR('f', 16, ScanRequest);
// How much memory one exact scan covers. The window grows while written pages lie close together.
constexpr uint64_t kMinWindowBytes = kMiB, kMaxWindowBytes = 64 * kMiB;

// Bits of an entry in /proc/PID/pagemap.
constexpr uint64_t kEntryPresent = uint64_t{1} << 63, kEntrySwapped = uint64_t{1} << 62,
                   kEntryFile = uint64_t{1} << 61;

}  // namespace

ProcessMemory::ProcessMemory(pid_t pid, uint64_t address, uint64_t size_bytes)
    : pid_(pid),
      address_(address),
      size_bytes_(size_bytes),
      pagemap_(open_file(fmt::format("/proc/{}/pagemap", pid), O_RDONLY)) {}

bool ProcessMemory::start_tracking(UniqueFd userfaultfd) {
  uffdio_api api{.api = UFFD_API, .features = kFeatureProtectAsync | kFeatureProtectUnpopulated};
  uffdio_register range{.range = {address_, size_bytes_}, .mode = UFFDIO_REGISTER_MODE_WP};
  ScanRequest probe{
      .size = sizeof probe, .flags = kScanCheckAsync, .start = address_, .end = address_ + kPageBytes};
  if (::ioctl(userfaultfd.get(), UFFDIO_API, &api) == 0 &&
      ::ioctl(userfaultfd.get(), UFFDIO_REGISTER, &range) == 0 &&
      ::ioctl(pagemap_.get(), kPagemapScan, &probe) >= 0) {
    tracker_ = std::move(userfaultfd);
  }
  return tracking();
}

// This alternates between two scans. The exact scan tells private pages from file pages, which is slow,
// because the kernel must read each page's `struct page` and misses the processor's cache. So a quick scan,
// which reads only the page tables, first skips the pages that are still write-protected.
void ProcessMemory::take_written(PageSet& found) {
  // Ask for no more regions than the kernel gathers at a time. Beyond that, some versions report a region
  // twice.
  std::vector<ScanRegion> regions(512);
  const auto scan = [&](ScanRequest& request) {
    request.size = sizeof request;
    request.flags |= kScanCheckAsync;
    request.regions = reinterpret_cast<uintptr_t>(regions.data());
    request.region_count = regions.size();
    request.returned = kIsWritten;
    const int count = ::ioctl(pagemap_.get(), kPagemapScan, &request);
    if (count < 0) fail_errno("finding the guest's changed pages");
    if (request.walk_end <= request.start) fail(ErrorCode::kFailed, "the guest's memory is gone");
    return std::span(regions).first(static_cast<size_t>(count));
  };
  const uint64_t end = address_ + size_bytes_;
  uint64_t window_bytes = kMinWindowBytes;
  for (uint64_t next = address_; next < end;) {
    ScanRequest quick{
        .start = next, .end = end, .max_pages = 1, .required = kIsWritten, .any_of = kIsPresent | kIsSwapped};
    const auto unprotected = scan(quick);
    if (unprotected.empty()) break;
    const uint64_t start = unprotected.front().start;
    window_bytes =
        start - next < kMinWindowBytes ? std::min(2 * window_bytes, kMaxWindowBytes) : kMinWindowBytes;
    ScanRequest exact{.flags = kScanProtectMatching,
                      .start = start,
                      .end = std::min(start + window_bytes, end),
                      .inverted = kIsFile,
                      .required = kIsWritten | kIsFile,
                      .any_of = kIsPresent | kIsSwapped};
    for (const ScanRegion& region : scan(exact))
      append(found, {region.start - address_, region.end - region.start});
    next = exact.walk_end;
  }
}

PageSet ProcessMemory::private_pages() const {
  PageSet pages;
  std::vector<uint64_t> entries(16 * kKiB);
  for (uint64_t offset = 0; offset < size_bytes_;) {
    const auto batch =
        std::span(entries).first(std::min<uint64_t>(entries.size(), (size_bytes_ - offset) / kPageBytes));
    pread_exact(pagemap_.get(), std::as_writable_bytes(batch),
                (address_ + offset) / kPageBytes * sizeof(uint64_t), "the guest's page map");
    for (const uint64_t entry : batch) {
      if ((entry & (kEntryPresent | kEntrySwapped)) != 0 && (entry & kEntryFile) == 0)
        append(pages, {offset, kPageBytes});
      offset += kPageBytes;
    }
  }
  return pages;
}

void ProcessMemory::read(std::span<const PageRun> runs, MutableBytes buffer) const {
  std::vector<iovec> remote;
  while (!runs.empty()) {
    const auto batch = runs.first(std::min<size_t>(runs.size(), IOV_MAX));
    size_t total = 0;
    remote.clear();
    for (const PageRun& run : batch) {
      remote.push_back({reinterpret_cast<void*>(address_ + run.offset_bytes), run.length_bytes});
      total += run.length_bytes;
    }
    const iovec local{buffer.first(total).data(), total};
    const ssize_t count = ::process_vm_readv(pid_, &local, 1, remote.data(), remote.size(), 0);
    if (count < 0) fail_errno("reading the guest's memory");
    if (static_cast<size_t>(count) != total)
      fail(ErrorCode::kFailed, "part of the guest's memory cannot be read");
    buffer = buffer.subspan(total);
    runs = runs.subspan(batch.size());
  }
}

bool host_tracks_writes() {
  const Mapping page = Mapping::anonymous(kPageBytes);
  ProcessMemory memory(::getpid(), reinterpret_cast<uintptr_t>(page.bytes().data()), kPageBytes);
  return memory.start_tracking(
      UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY))));
}

}  // namespace aenv::vmm
