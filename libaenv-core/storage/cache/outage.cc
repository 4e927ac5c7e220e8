#include "storage/cache/outage.h"

#include <unistd.h>

#include <atomic>

#include "base/error.h"
#include "base/random.h"
#include "base/stoppable_sleep.h"
#include "base/text.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::cache {
namespace {

constexpr Milliseconds kFirstPause{100};
constexpr Milliseconds kMaxPause{2000};
constexpr size_t kMaxReasonBytes = 1000;

thread_local OutageRetrier* current_reads = nullptr;
std::atomic<size_t> waiting_in_process = 0;

Path notes_folder(const Path& state_directory) { return fetcher_folder(state_directory) / "waiting"; }

// A note has four lines: the layer, the upper's folder, the reason and the time.
std::optional<Outage> read_note(const Path& path) {
  if (const auto abandoned = FileLock::try_acquire_existing(path, LockMode::kShared)) {
    ::unlink(path.c_str());
    return std::nullopt;
  }
  const std::string text = read_file_if_exists(path).value_or("");
  const std::vector<std::string_view> lines = split(text, '\n');
  const std::optional<Digest> layer = Digest::from_hex(lines.front());
  if (!layer || lines.size() < 4) return std::nullopt;
  return Outage{*layer, percent_decode(lines[1]), std::string(lines[2]),
                parse_time(lines[3]).value_or(WallTime())};
}

bool fits_on_a_line(unsigned char byte) { return byte >= ' ' && byte < 0x7f; }

}  // namespace

OutageRetrier::Scope::Scope(OutageRetrier& reads) {
  if (reads.content_ != Content::kNone) current_reads = &reads;
}

OutageRetrier::Scope::~Scope() { current_reads = nullptr; }

OutageRetrier* OutageRetrier::current() { return current_reads; }

bool OutageRetrier::any_waiting() { return waiting_in_process > 0; }

void OutageRetrier::wait_for_disk(const Path& upper_folder) {
  content_ = Content::kDisk;
  upper_folder_ = upper_folder;
}

void OutageRetrier::wait_for_memory() { content_ = Content::kMemory; }

void OutageRetrier::retry_until_read(const Path& state_directory, const Digest& layer,
                                     const std::function<void()>& read) {
  bool counted = false;
  const ScopeExit uncount([&] {
    if (counted) end_wait();
  });
  for (Milliseconds pause = kFirstPause;; pause = std::min(2 * pause, kMaxPause)) {
    const Clock::time_point began = Clock::now();
    try {
      return read();
    } catch (const Error& error) {
      if (stop_.stop_requested() || (error.code() == ErrorCode::kDamaged && content_ == Content::kDisk))
        throw;
      const std::scoped_lock lock(mutex_);
      if (!std::exchange(counted, true) && waiting_reads_++ == 0) ++waiting_in_process;
      write_note(state_directory, layer, error.what());
    }
    sleep_until(began + pause, stop_.get_token());
  }
}

// The note is overwritten in place, so that it stays locked and readers never see it empty after the first
// write.
void OutageRetrier::write_note(const Path& state_directory, const Digest& layer,
                               std::string_view reason) try {
  if (!note_lock_) {
    // Create only this folder and not its parents, since the state directory may have been removed on
    // purpose.
    std::error_code ignored;
    std::filesystem::create_directory(notes_folder(state_directory), ignored);
    note_path_ = notes_folder(state_directory) / random_hex(16);
    note_lock_ = FileLock::acquire(note_path_, LockMode::kExclusive);
  }
  const std::string text =
      fmt::format("{}\n{}\n{}\n{}\n", layer.hex(), percent_encode(upper_folder_.native(), fits_on_a_line),
                  printable(reason.substr(0, kMaxReasonBytes)), format_time(wall_time()));
  pwrite_all(open_file(note_path_, O_WRONLY).get(), as_bytes(text), 0, note_path_.native());
} catch (const Error&) {
  // The read must keep waiting even if the note cannot be written.
}

void OutageRetrier::end_wait() {
  const std::scoped_lock lock(mutex_);
  if (--waiting_reads_ > 0) return;
  --waiting_in_process;
  if (note_lock_) ::unlink(note_path_.c_str());
  note_lock_.reset();
}

std::vector<Outage> list_outages(const Path& state_directory) {
  std::vector<Outage> outages;
  for (const std::string& name : list_directory(notes_folder(state_directory))) {
    if (auto outage = read_note(notes_folder(state_directory) / name)) outages.push_back(std::move(*outage));
  }
  return outages;
}

}  // namespace aenv::cache
