#pragma once

#include <optional>

#include "base/timeline.h"
#include "cli/command.h"

namespace aenv::cli {

inline const Option kTraceOption{"--trace", "", "say on stderr where the time went"};

// If --trace was given, the destructor prints how long each step took while this object existed, even if the
// work failed.
class Trace {
 public:
  explicit Trace(const Args& args);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

 private:
  const bool is_remote_;
  std::optional<Timeline> timeline_;
};

}  // namespace aenv::cli
