#include "vm/supervisor/console.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "vmm/arch/hardware.h"
#include "vmm/host/drivers.h"

namespace aenv::vm {
namespace {

constexpr uint64_t kMaxLogBytes = 2 * kMiB;
// The supervisor writes its own warnings to the log, so the log's size is checked this often even while the
// console is silent.
constexpr std::chrono::minutes kTrimInterval{1};
constexpr size_t kTailBytes = 8 * kKiB;

// Removes from `unread` the text that is ready for the log, and returns it without the VMM's harmless
// messages. With `at_end`, all of the text is ready.
std::string take_without_noise(std::string& unread, bool at_end) {
  std::string text;
  size_t taken = 0;
  while (taken < unread.size()) {
    const size_t end = std::min(unread.find('\n', taken), unread.size() - 1) + 1;
    const std::string_view line = std::string_view(unread).substr(taken, end - taken);
    // A VMM may write one message in several pieces, so wait for the end of its line.
    if (vmm::is_vmm_message(line) && !line.ends_with('\n') && !at_end && line.size() < kTailBytes) break;
    if (!vmm::is_harmless_message(line)) text += line;
    taken = end;
  }
  unread.erase(0, taken);
  return text;
}

}  // namespace

ConsoleLog::ConsoleLog(Path path) : path_(std::move(path)), pipe_(make_pipe()), copier_([this] { copy(); }) {}

ConsoleLog::~ConsoleLog() { last_output(); }

void ConsoleLog::copy() {
  std::array<std::byte, 4 * kKiB> buffer;
  UniqueFd log;
  std::string unread;
  for (size_t count = 1; count > 0;) {
    if (!wait_readable(pipe_.read_end.get(), Deadline::after(kTrimInterval))) {
      append(log, {});
      continue;
    }
    count = read_some(pipe_.read_end.get(), buffer, "the console");
    unread += as_text({buffer.data(), count});
    std::string text = take_without_noise(unread, count == 0);
    std::erase(text, '\r');
    text = mask_.hide(text, count == 0);
    if (text.empty()) continue;
    tail_ += text;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
    append(log, text);
  }
}

void ConsoleLog::append(UniqueFd& log, std::string_view text) const try {
  if (!log) log = open_file(path_, O_RDWR | O_CREAT | O_APPEND);
  write_all(log.get(), as_bytes(text), path_.native());
  const uint64_t size_bytes = size_of(log.get(), path_.native());
  if (size_bytes <= kMaxLogBytes) return;
  // The log is trimmed in place, since the file is the supervisor's stderr too.
  std::string kept(kMaxLogBytes / 2, '\0');
  pread_exact(log.get(), as_mutable_bytes(kept), size_bytes - kept.size(), path_.native());
  if (::ftruncate(log.get(), 0) == 0) write_all(log.get(), as_bytes(kept), path_.native());
} catch (const Error&) {
  // On a full disk the log has a gap, and the guest runs on.
}

std::string ConsoleLog::last_output() {
  pipe_.write_end.reset();
  if (copier_.joinable()) copier_.join();
  std::string words = last_lines(tail_, 3);
  // A crash's most telling lines come before a long stack trace, so they are not among the last few.
  for (const std::string_view mark :
       std::to_array<std::string_view>({"Kernel panic", arch::kKernelFaultMark, "Oops: "})) {
    const size_t at = tail_.find(mark);
    if (at == std::string::npos) continue;
    const std::string line = last_lines(split(std::string_view(tail_).substr(at), '\n').front(), 1);
    if (words.find(line) == std::string::npos) words.insert(0, line + " | ");
  }
  return words.empty() ? words : ": " + words;
}

}  // namespace aenv::vm
