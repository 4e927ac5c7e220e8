#include "build/step_output.h"

#include <utility>

namespace aenv::build {
namespace {

constexpr size_t kKeptLines = 20;
// A longer line is passed on in pieces of about this size.
constexpr size_t kMaxLineBytes = 4096;

}  // namespace

StepOutput::StepOutput(Observer& observer, const Secrets& secrets) : observer_(observer), mask_(secrets) {}

// As on a terminal, text after a carriage return replaces the line, so only the last state of a progress bar
// is kept.
void StepOutput::add(std::string_view bytes) {
  for (const char byte : bytes) {
    const bool after_return = std::exchange(returned_, byte == '\r');
    if (byte == '\r') continue;
    if (byte == '\n') {
      flush();
      continue;
    }
    if (after_return) line_.clear();
    line_ += byte;
    // A long line is split only once any secret that begins in its first piece has arrived whole.
    if (line_.size() == kMaxLineBytes + mask_.longest_bytes()) emit(mask_.split_point(line_, kMaxLineBytes));
  }
}

void StepOutput::flush() {
  if (!line_.empty()) emit(line_.size());
}

void StepOutput::emit(size_t size_bytes) {
  if (last_.size() == kKeptLines) last_.pop_front();
  last_.push_back(mask_.hide(line_.substr(0, size_bytes)));
  line_.erase(0, size_bytes);
  observer_.output(last_.back());
}

}  // namespace aenv::build
