#pragma once

#include "base/deadline.h"
#include "base/secret_mask.h"
#include "guest/init/output_log.h"

namespace aenv::guest {

// Masks a command's secrets on the way into its log, so that no reader of the log can see them, whenever it
// attaches. The output of a command without secrets passes unchanged.
class MaskedOutput {
 public:
  // `secrets` are those of agent::Run. The log must outlast this object.
  MaskedOutput(const std::vector<std::string>& secrets, OutputLog& log);
  MaskedOutput(const MaskedOutput&) = delete;
  MaskedOutput& operator=(const MaskedOutput&) = delete;

  void append(agent::FrameType stream, std::string_view bytes);
  // Logs all that is held back of a stream, which has ended or whose command has exited.
  void finish(agent::FrameType stream);

  // The end of a prompt may look like the beginning of a secret. `release_if_due` logs such a few bytes once
  // the command has been silent for a moment, and must be called by the time that `due` returns.
  [[nodiscard]] Deadline due() const { return due_; }
  void release_if_due();

 private:
  MaskedStream& masked(agent::FrameType stream) {
    return stream == agent::FrameType::kStdout ? output_ : errors_;
  }
  void log(agent::FrameType stream, std::string_view bytes);

  const SecretMask mask_;
  MaskedStream output_{mask_};
  MaskedStream errors_{mask_};
  OutputLog& log_;
  Deadline due_ = Deadline::never();
};

}  // namespace aenv::guest
