#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "base/secret_mask.h"

namespace aenv::vm {

// Masks the secrets of a VM's commands in what its console prints. The values are only in this process's
// memory. Any thread may call `learn`, while one other calls `hide`.
class ConsoleMask {
 public:
  // `entries` are the secrets of an agent::Run. Beyond a limit, the least recently given are forgotten.
  void learn(const std::vector<std::string>& entries);
  // Takes the console's next text, and returns what can be logged now. With `at_end`, nothing is held back.
  std::string hide(std::string_view text, bool at_end);

 private:
  std::optional<Secrets> take_news();

  std::mutex mutex_;  // guards the next three members
  std::deque<std::string> values_;
  size_t total_bytes_ = 0;
  bool has_news_ = false;

  SecretMask mask_;
  MaskedStream stream_{mask_};
};

}  // namespace aenv::vm
