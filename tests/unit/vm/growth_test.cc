// What a guest prints, or holds in its memory, takes a bounded part of the host's disk.

#include "unit/layer/support.h"
#include "vm/ops/compaction.h"
#include "vm/ops/layer_space.h"
#include "vm/supervisor/console.h"

namespace aenv::vm {
namespace {

using namespace layer::test;

// Writes a layer that has no end to a disk of 1000 MiB, and returns how many MiB stay free.
uint64_t mib_left_by_endless_layer(uint64_t free_mib, std::string_view reserve) {
  DiskSpace space{.total_bytes = 1000 * kMiB, .free_bytes = free_mib * kMiB};
  LayerSpaceLimit limit([&] { return space; }, [&] { return DiskReserve::parse(reserve); });
  try {
    for (; space.free_bytes > 0; space.free_bytes -= kMiB) limit.take(kMiB);
  } catch (const Error& error) {
    EXPECT_EQ(error.error_number(), ENOSPC);
  }
  return space.free_bytes / kMiB;
}

TEST(LayerSpace, ALayerLeavesAQuarterOfTheReserveOrOfWhatWasFree) {
  EXPECT_EQ(mib_left_by_endless_layer(900, "auto"), 25U);
  EXPECT_EQ(mib_left_by_endless_layer(40, "auto"), 10U);
  EXPECT_EQ(mib_left_by_endless_layer(900, "400M"), 100U);
  EXPECT_EQ(mib_left_by_endless_layer(900, "0"), 0U);
}

// In the worst case, nothing that a pause stores replaces what was there until the whole is covered.
TEST(RepeatedPauses, KeepLessThanTwiceTheSizeOfWhatTheyStore) {
  constexpr uint64_t kWholeBytes = kGiB;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    Chain chain;
    for (int pause = 0; pause < 200; ++pause) {
      chain.push_back({.size_bytes = kWholeBytes >> dice.below(1 + seed)});
      const auto sum_from = [&](size_t first) {
        uint64_t sum = 0;
        for (size_t i = first; i < chain.size(); ++i) sum += chain[i].size_bytes;
        return sum;
      };
      if (const size_t count = layers_to_merge_on_pause(chain)) {
        const uint64_t merged_bytes = std::min(sum_from(chain.size() - count), kWholeBytes);
        chain.resize(chain.size() - count);
        chain.push_back({.size_bytes = merged_bytes});
      }
      ASSERT_LT(sum_from(0), 2 * kWholeBytes) << seed << " " << pause;
    }
  }
}

TEST(Console, KeepsOnlyTheEndOfAFlood) {
  const Scratch scratch;
  const Path path = scratch / "console.log";
  // The supervisor's own messages go straight to the file.
  write_file_atomically(path, std::string(5 * kMiB, 'w'), Durability::kCrash);
  ConsoleLog console(path);
  write_all(console.write_end(), as_bytes(std::string(3 * kMiB, 'x') + "\nthe end\n"), "the console");
  EXPECT_THAT(console.last_output(), ::testing::EndsWith("the end"));
  EXPECT_LE(size_of(path), 2 * kMiB);
  EXPECT_TRUE(read_file(path).ends_with("x\nthe end\n"));
}

}  // namespace
}  // namespace aenv::vm
