#include "guest/init/masked_output.h"

#include "guest/protocol/secret_entries.h"

namespace aenv::guest {
namespace {

// This is too short for someone who types to notice.
constexpr Milliseconds kSilenceBeforeRelease{50};

}  // namespace

MaskedOutput::MaskedOutput(const std::vector<std::string>& secrets, OutputLog& log)
    : mask_(agent::secrets_of(secrets)), log_(log) {}

void MaskedOutput::append(agent::FrameType stream, std::string_view bytes) {
  if (mask_.empty()) return log(stream, bytes);
  log(stream, masked(stream).add(bytes));
  if (masked(stream).holds_back()) due_ = Deadline::after(kSilenceBeforeRelease);
}

void MaskedOutput::finish(agent::FrameType stream) { log(stream, masked(stream).finish()); }

void MaskedOutput::release_if_due() {
  if (due_ == Deadline::never() || !due_.passed()) return;
  due_ = Deadline::never();
  for (const agent::FrameType stream : {agent::FrameType::kStdout, agent::FrameType::kStderr})
    log(stream, masked(stream).release_if_short());
}

// With what was held back, the bytes may be more than one frame takes.
void MaskedOutput::log(agent::FrameType stream, std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += agent::kMaxDataBytes)
    log_.append(stream, bytes.substr(at, agent::kMaxDataBytes));
}

}  // namespace aenv::guest
