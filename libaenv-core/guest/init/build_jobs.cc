#include "guest/init/build_jobs.h"

#include <linux/fsmap.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {
namespace {

constexpr unsigned long kFreezeFilesystem = _IOWR('X', 119, int);
constexpr unsigned long kThawFilesystem = _IOWR('X', 120, int);
constexpr uint64_t kMaxRequestBytes = 64 * kMiB;

// Waits until the disk has no I/O. The kernel discards deleted blocks in the background, and has no call to
// wait for that. A layer that was sealed before the discards end would still hold the deleted data.
void await_idle_disk(int file) {
  constexpr std::chrono::milliseconds kQuiet{10};
  struct stat status {};
  if (::fstat(file, &status) != 0) fail_errno("finding the disk");
  const Path device = fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev));
  for (std::string before = read_file(device / "stat");;) {
    std::this_thread::sleep_for(kQuiet);
    const bool idle = read_file(device / "inflight").find_first_of("123456789") == std::string::npos;
    const std::string now = read_file(device / "stat");
    if (std::exchange(before, now) == now && idle) return;
  }
}

void freeze_root(bool frozen) {
  const UniqueFd root = open_file("/", O_RDONLY | O_DIRECTORY);
  // Only syncfs reports data that could not be written.
  if (frozen && ::syncfs(root.get()) != 0) fail_errno("syncing the disk");
  if (::ioctl(root.get(), frozen ? kFreezeFilesystem : kThawFilesystem, 0) != 0) {
    fail_errno("{} the filesystem", frozen ? "freezing" : "thawing");
  }
  if (frozen) await_idle_disk(root.get());
}

std::string list_free_space() {
  constexpr uint32_t kBatch = 1024;
  const UniqueFd root = open_file("/", O_RDONLY | O_DIRECTORY);
  std::vector<uint64_t> buffer(fsmap_sizeof(kBatch) / sizeof(uint64_t));
  auto* query = reinterpret_cast<fsmap_head*>(buffer.data());
  query->fmh_count = kBatch;
  query->fmh_keys[1] = {.fmr_device = UINT32_MAX,
                        .fmr_flags = UINT32_MAX,
                        .fmr_physical = UINT64_MAX,
                        .fmr_owner = UINT64_MAX,
                        .fmr_offset = UINT64_MAX};
  std::string list;
  for (;; fsmap_advance(query)) {
    if (::ioctl(root.get(), FS_IOC_GETFSMAP, query) != 0) fail_errno("mapping the filesystem");
    const std::span<const fsmap> ranges(&query->fmh_recs[0], query->fmh_entries);
    for (const fsmap& range : ranges) {
      if ((range.fmr_flags & FMR_OF_SPECIAL_OWNER) != 0 && range.fmr_owner == FMR_OWN_FREE)
        list += fmt::format("{} {}\n", range.fmr_physical, range.fmr_length);
    }
    if (ranges.empty() || (ranges.back().fmr_flags & FMR_OF_LAST) != 0) return list;
  }
}

// Reading the kernel's tables, unlike connecting, leaves no entry in the service's log, and finds a listener
// on any address.
bool is_listening(uint64_t port) {
  constexpr std::string_view kListenState = "0A";
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string text = read_file_if_exists(table).value_or("");
    for (const std::string_view line : split(text, '\n')) {
      const std::vector<std::string_view> fields = split(trim(line), ' ');
      if (fields.size() > 3 && fields[1].ends_with(fmt::format(":{:04X}", port)) && fields[3] == kListenState)
        return true;
    }
  }
  return false;
}

}  // namespace

int run_build_job(const std::vector<std::string>& words) {
  const std::string& job = words.at(1);
  if (job == "run") {
    return run_step(agent::decode<StepRequest>(read_to_end(STDIN_FILENO, "the step", kMaxRequestBytes)));
  }
  if (job == "listening") return is_listening(parse_unsigned(words.at(2)).value()) ? 0 : 1;
  if (job == "used-network") {
    const auto sent = read_file_if_exists("/sys/class/net/eth0/statistics/tx_packets");
    return sent && trim(*sent) != "0" ? 0 : 1;
  }
  if (job == "place") {
    place_files(agent::decode<PlaceRequest>(words.at(2)), STDIN_FILENO);
  } else if (job == "freeze" || job == "thaw") {
    freeze_root(job == "freeze");
  } else if (job == "free-space") {
    write_all(STDOUT_FILENO, as_bytes(list_free_space()), "the list");
  } else {
    fail(ErrorCode::kUsage, "this guest's agent has no job 'build {}'", job);
  }
  return 0;
}

}  // namespace aenv::guest
