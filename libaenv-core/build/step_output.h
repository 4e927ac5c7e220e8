#pragma once

#include <deque>

#include "build/build.h"

namespace aenv::build {

// Splits a step's output into lines, hides the secrets in them, and passes them to the observer.
class StepOutput {
 public:
  StepOutput(Observer& observer, const Secrets& secrets);

  void add(std::string_view bytes);
  // Passes on the current line even though its newline has not arrived.
  void flush();
  void clear() { last_.clear(); }
  [[nodiscard]] std::vector<std::string> last_lines() const { return {last_.begin(), last_.end()}; }

 private:
  void emit(size_t size_bytes);

  Observer& observer_;
  const SecretMask mask_;
  std::string line_;
  bool returned_ = false;  // the last byte was a carriage return
  std::deque<std::string> last_;
};

}  // namespace aenv::build
