#include "base/disk_reserve.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace aenv {
namespace {

TEST(DiskReserve, TheDefaultSuitsSmallAndHugeFilesystems) {
  EXPECT_EQ(DiskReserve().size_bytes({.total_bytes = 100 * kMiB}), 10 * kMiB);
  EXPECT_EQ(DiskReserve().size_bytes({.total_bytes = 100'000 * kGiB}), 4 * kGiB);
}

TEST(DiskReserve, IsASizeOrAShareAndSurvivesBeingWrittenDown) {
  const DiskSpace space{.total_bytes = 1000 * kMiB};
  for (const auto& [text, size_bytes] : std::initializer_list<std::pair<const char*, uint64_t>>{
           {"2M", 2 * kMiB}, {" 5% ", 50 * kMiB}, {"0", 0}, {"Auto", 100 * kMiB}}) {
    EXPECT_EQ(DiskReserve::parse(DiskReserve::parse(text).to_string()).size_bytes(space), size_bytes) << text;
  }
  for (const char* text : {"", "%", "100%", "-1", "much"})
    EXPECT_THROW(DiskReserve::parse(text), Error) << text;
}

TEST(DiskReserve, RefusesGrowthThatWouldReachIntoIt) {
  const DiskReserve reserve = DiskReserve::parse("10M");
  EXPECT_EQ(reserve.room_bytes({kGiB, 9 * kMiB}), 0);
  reserve.check({kGiB, 11 * kMiB}, kMiB);
  try {
    reserve.check({kGiB, 11 * kMiB}, kMiB + 1);
    ADD_FAILURE() << "it was allowed";
  } catch (const Error& error) {
    EXPECT_EQ(error.error_number(), ENOSPC);
  }
}

}  // namespace
}  // namespace aenv
