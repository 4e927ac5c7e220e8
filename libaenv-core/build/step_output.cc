#include "build/step_output.h"

#include <utility>

namespace aenv::build {
namespace {

constexpr size_t kKeptLines = 20;
// A longer line is passed on in pieces of this size.
constexpr size_t kMaxLineBytes = 4096;

}  // namespace

StepOutput::StepOutput(Observer& observer, const Secrets& secrets) : observer_(observer), mask_(secrets) {}

void StepOutput::add(std::string_view bytes) { add_masked(stream_.add(bytes)); }

void StepOutput::flush() {
  add_masked(stream_.finish());
  end_line();
}

// As on a terminal, text after a carriage return replaces the line, so only the last state of a progress bar
// is kept.
void StepOutput::add_masked(std::string_view text) {
  for (const char byte : text) {
    const bool after_return = std::exchange(returned_, byte == '\r');
    if (byte == '\r') continue;
    if (byte == '\n') {
      end_line();
      continue;
    }
    if (after_return) line_.clear();
    line_ += byte;
    if (line_.size() == kMaxLineBytes) end_line();
  }
}

void StepOutput::end_line() {
  if (line_.empty()) return;
  if (last_.size() == kKeptLines) last_.pop_front();
  last_.push_back(std::exchange(line_, {}));
  observer_.output(last_.back());
}

}  // namespace aenv::build
