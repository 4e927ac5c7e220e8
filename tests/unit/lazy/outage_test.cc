#include "storage/cache/outage.h"

#include <atomic>
#include <future>

#include "storage/cache/fetcher_link.h"
#include "support.h"

namespace aenv::lazy {
namespace {

class Waiting : public ::testing::Test {
 protected:
  Waiting() { make_directories(cache::fetcher_folder(state.path())); }

  // A read that fails in this way until the source is back.
  std::future<void> start_read(ErrorCode kind) {
    return std::async(std::launch::async, [this, kind] {
      reads.retry_until_read(state.path(), layer, [&] {
        if (!is_back) fail(kind, "the source\nis away");
      });
    });
  }
  [[nodiscard]] std::vector<cache::Outage> outages() const { return cache::list_outages(state.path()); }
  [[nodiscard]] bool says_it_waits() const {
    return eventually([&] { return outages().size() == 1; });
  }

  Scratch state;
  const Digest layer = sha256("layer");
  cache::OutageRetrier reads;
  std::atomic<bool> is_back = false;
};

TEST_F(Waiting, ADiskWaitsForASourceThatIsDownRefusesOrLacksTheBlobAndSaysWhy) {
  const Path upper = state / "an upper,\nwith 100%";
  reads.wait_for_disk(upper);
  for (const ErrorCode kind : {ErrorCode::kRetry, ErrorCode::kFailed, ErrorCode::kNotFound}) {
    is_back = false;
    std::future<void> read = start_read(kind);
    std::vector<cache::Outage> found;
    EXPECT_TRUE(eventually([&] { return !(found = outages()).empty(); }));
    EXPECT_TRUE(cache::OutageRetrier::any_waiting());
    is_back = true;
    read.get();
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].layer, layer);
    EXPECT_EQ(found[0].upper_folder, upper);
    EXPECT_THAT(found[0].reason, ::testing::EndsWith("is away"));
    EXPECT_TRUE(outages().empty());
    EXPECT_FALSE(cache::OutageRetrier::any_waiting());
  }
}

TEST_F(Waiting, WrongBytesFailADiskButMemoryWaitsForRightOnes) {
  reads.wait_for_disk(state / "upper");
  expect_error(ErrorCode::kDamaged, "is away", [&] { start_read(ErrorCode::kDamaged).get(); });
  reads.wait_for_memory();
  std::future<void> read = start_read(ErrorCode::kDamaged);
  EXPECT_TRUE(says_it_waits());
  is_back = true;
  read.get();
}

TEST_F(Waiting, GivingUpFailsTheReads) {
  reads.wait_for_memory();
  std::future<void> read = start_read(ErrorCode::kRetry);
  EXPECT_TRUE(says_it_waits());
  reads.give_up();
  expect_error(ErrorCode::kRetry, "is away", [&] { read.get(); });
  EXPECT_TRUE(outages().empty());
}

TEST_F(Waiting, TheNoteOfADaemonThatDiedCountsForNothing) {
  const Path note = cache::fetcher_folder(state.path()) / "waiting/left";
  make_directories(note.parent_path());
  write_file_atomically(note, layer.hex() + "\n\nreason\n" + format_time(wall_time()) + "\n");
  {
    const FileLock held = FileLock::acquire(note, LockMode::kExclusive);
    EXPECT_EQ(outages().size(), 1);
  }
  EXPECT_TRUE(outages().empty());
  EXPECT_FALSE(path_exists(note));
}

}  // namespace
}  // namespace aenv::lazy
