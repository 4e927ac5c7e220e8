#include "cli/progress.h"

#include <csignal>
#include <cstdlib>

#include "base/text.h"
#include "base/units.h"
#include "cli/output.h"

namespace aenv::cli {
namespace {

constexpr Milliseconds kRedrawInterval{100};
constexpr size_t kBarColumns = 20;

}  // namespace

TerminalProgress::TerminalProgress() {
  const char* terminal = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return;
  // The drawing thread starts with all signals blocked, so that it never takes one that the command waits
  // for.
  sigset_t all, before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  painter_ = std::jthread([this](const std::stop_token& stop) { draw_until_stopped(stop); });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

TerminalProgress::~TerminalProgress() = default;

void TerminalProgress::begin(std::string_view step, uint64_t total, Unit unit) {
  const std::lock_guard lock(mutex_);
  step_ = printable(step);
  total_ = total;
  unit_ = unit;
  began_ = Clock::now();
  done_ = 0;
}

void TerminalProgress::warn(std::string_view message) { print_warning(message); }

void TerminalProgress::draw_until_stopped(const std::stop_token& stop) {
  std::condition_variable_any wake;
  std::unique_lock lock(mutex_);
  while (!wake.wait_for(lock, stop, kRedrawInterval, [&] { return stop.stop_requested(); })) {
    if (!step_.empty()) show_status_line(line().substr(0, terminal_columns(STDERR_FILENO) - 1));
  }
  show_status_line({});
}

std::string TerminalProgress::line() const {
  const auto amount = [&](uint64_t value) {
    return unit_ == Unit::kBytes ? format_size(value) : std::to_string(value);
  };
  const uint64_t done = done_;
  const std::string elapsed = fmt::format("{:.1f}s", milliseconds_since(began_) / 1000);
  if (total_ == 0) return fmt::format("{}  {}{}", step_, done > 0 ? amount(done) + "  " : "", elapsed);
  const size_t filled = std::min(done, total_) * kBarColumns / total_;
  return fmt::format("{}  [{:{}}] {} / {}  {}", step_, std::string(filled, '='), kBarColumns, amount(done),
                     amount(total_), elapsed);
}

}  // namespace aenv::cli
