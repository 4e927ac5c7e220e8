#pragma once

#include <deque>

#include "base/secret_mask.h"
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
  void add_masked(std::string_view text);
  void end_line();

  Observer& observer_;
  const SecretMask mask_;
  MaskedStream stream_{mask_};
  std::string line_;
  bool returned_ = false;  // the last byte was a carriage return
  std::deque<std::string> last_;
};

}  // namespace aenv::build
