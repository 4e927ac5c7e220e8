#include "guest/init/output_log.h"

#include <gtest/gtest.h>

#include <list>

namespace aenv::guest {
namespace {

using agent::FrameType;

uint64_t kept_bytes(const OutputLog& log) { return log.end() - log.begin(); }

TEST(OutputLog, ManyLogsShareOneLimitAndEachKeepsItsEnd) {
  constexpr uint64_t kEachBytes = 16 * kMiB;
  const std::string piece(64 * kKiB, 'x');
  std::list<OutputLog> logs(OutputLog::kMaxTotalBytes / kEachBytes + 2);
  uint64_t total_bytes = 0;
  for (OutputLog& log : logs) {
    while (log.end() < kEachBytes) {
      log.append(FrameType::kStdout, piece);
      log.keep_last(kEachBytes);
    }
    EXPECT_GE(kept_bytes(log), OutputLog::kMinKeptBytes);
    total_bytes += kept_bytes(log);
  }
  EXPECT_EQ(kept_bytes(logs.front()), kEachBytes);
  EXPECT_LT(total_bytes, OutputLog::kMaxTotalBytes + 2 * kMiB);
}

TEST(OutputLog, SingleBytesOnAlternateStreamsAreBounded) {
  OutputLog log;
  for (size_t i = 0; i < OutputLog::kMaxChunks + 10; ++i)
    log.append(i % 2 == 0 ? FrameType::kStdout : FrameType::kStderr, "x");
  log.keep_last(16 * kMiB);
  EXPECT_EQ(kept_bytes(log), OutputLog::kMaxChunks);
}

}  // namespace
}  // namespace aenv::guest
