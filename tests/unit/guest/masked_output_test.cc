#include "guest/init/masked_output.h"

#include <gtest/gtest.h>

#include <thread>

namespace aenv::guest {
namespace {

using agent::FrameType;

std::string logged_on(const OutputLog& log, FrameType stream) {
  std::string text;
  for (uint64_t at = log.begin(); at < log.end(); at += log.at(at).bytes.size()) {
    EXPECT_LE(log.at(at).bytes.size(), agent::kMaxDataBytes);
    if (log.at(at).stream == stream) text += log.at(at).bytes;
  }
  return text;
}

TEST(MaskedOutput, MasksEachStreamByItself) {
  OutputLog log;
  MaskedOutput output({"a=pass=word"}, log);
  output.append(FrameType::kStdout, "1 pass=");
  output.append(FrameType::kStderr, "2 pass");
  output.append(FrameType::kStdout, "word pas");
  const std::string full_frame(agent::kMaxDataBytes, '.');
  output.append(FrameType::kStdout, full_frame);
  output.finish(FrameType::kStderr);
  EXPECT_EQ(logged_on(log, FrameType::kStdout), "1 *** pas" + full_frame);
  EXPECT_EQ(logged_on(log, FrameType::kStderr), "2 pass");
}

TEST(MaskedOutput, LogsTheEndOfAPromptAfterASilence) {
  OutputLog log;
  MaskedOutput output({"a=password"}, log);
  output.append(FrameType::kStdout, "$ p");
  ASSERT_NE(output.due(), Deadline::never());
  std::this_thread::sleep_until(output.due().time());
  output.release_if_due();
  EXPECT_EQ(logged_on(log, FrameType::kStdout), "$ p");
  EXPECT_EQ(output.due(), Deadline::never());
}

}  // namespace
}  // namespace aenv::guest
