#pragma once

#include <thread>

#include "base/file.h"
#include "vm/supervisor/console_mask.h"

namespace aenv::vm {

// Copies what a guest's console and its VMM print into a log. A guest cannot fill the host's disk that way:
// when the log grows large, its older half is deleted.
class ConsoleLog {
 public:
  explicit ConsoleLog(Path path);
  // Every process that writes to the log must have ended first.
  ~ConsoleLog();

  // The descriptor for the VMM to write to.
  [[nodiscard]] int write_end() const { return pipe_.write_end.get(); }
  // Call this once the VMM is gone. Returns the last output of the VMM or the guest, as one line that begins
  // with ": ", or nothing.
  std::string last_output();
  // From now on, the log masks these secrets of an agent::Run. Any thread may call this.
  void hide(const std::vector<std::string>& secrets) { mask_.learn(secrets); }

 private:
  void copy();
  void append(UniqueFd& log, std::string_view text) const;

  Path path_;
  Pipe pipe_;
  std::string tail_;
  ConsoleMask mask_;
  std::thread copier_;
};

}  // namespace aenv::vm
