#include "image/lazy/transfers.h"

#include <sys/stat.h>

#include <future>

#include "image/lazy/completion.h"
#include "image/lazy/starts.h"
#include "support.h"

namespace aenv::lazy {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

// Blobs in memory, on servers that can be made to misbehave at a chosen moment.
class FakeSources final : public BlobSources {
 public:
  enum class Mood { kWell, kStalled, kDown, kEmptyReply, kHalfReply, kLost, kWrongBytes };

  void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit& limit) override {
    std::unique_lock lock(mutex_);
    requests_.push_back(range);
    const Mood& now = moods_[stub.server[0]];
    if (!changed_.wait_until(lock, limit.stop, limit.deadline.time(),
                             [&] { return now != Mood::kStalled; })) {
      fail(ErrorCode::kRetry, "timed out");
    }
    const Mood mood = now;
    std::string bytes = blobs_.at(stub.blob).substr(range.offset_bytes, range.length_bytes);
    lock.unlock();
    if (mood == Mood::kDown) fail(ErrorCode::kRetry, "connection refused");
    if (mood == Mood::kLost) fail(ErrorCode::kNotFound, "no such blob");
    if (mood == Mood::kEmptyReply) return;
    if (mood == Mood::kHalfReply) bytes.resize(bytes.size() / 2);
    if (mood == Mood::kWrongBytes) bytes[0] ^= 1;
    for (size_t at = 0; at < bytes.size(); at += 10'000) sink(as_bytes(bytes.substr(at, 10'000)));
  }

  void read_from_origin(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                        const repo::TransferLimit& limit) override {
    cache::Stub of_origin = stub;
    of_origin.server[0] = 'o';
    read(of_origin, range, sink, limit);
  }

  void add(const std::string& blob) {
    const std::scoped_lock lock(mutex_);
    blobs_[sha256(blob)] = blob;
  }
  void set(Mood mood, char server = 'a') {
    const std::scoped_lock lock(mutex_);
    moods_[server] = mood;
    changed_.notify_all();
  }
  std::vector<repo::ByteRange> requests() {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Digest, std::string> blobs_;
  std::map<char, Mood> moods_;
  std::vector<repo::ByteRange> requests_;
};
using Mood = FakeSources::Mood;

repo::ByteRange chunks(uint64_t first, uint64_t count) { return {first * kChunkBytes, count * kChunkBytes}; }

class Fetching : public ::testing::Test {
 protected:
  void start(uint64_t limit_bytes = 64 * kMiB, Milliseconds timeout = std::chrono::seconds(30)) {
    transfers.reset();
    cache.emplace(folder, limit_bytes, [this](const std::string& name) { return may_evict(name); });
    transfers.emplace(*cache, sources, timeout, no_progress());
  }
  std::shared_ptr<Blob> open(const std::string& content, char server = 'a') {
    sources.add(content);
    return transfers->open(stub_for(content, server));
  }
  std::string read(const std::shared_ptr<Blob>& blob, uint64_t offset_bytes, uint64_t length_bytes) {
    std::string bytes(length_bytes, '\0');
    transfers->read(blob, offset_bytes, as_mutable_bytes(bytes), {});
    return bytes;
  }
  // A read of one chunk of `content`, which has begun to wait when this returns.
  std::future<bool> start_read(const std::shared_ptr<Blob>& blob, uint64_t chunk) {
    const uint64_t misses = transfers->counters().misses;
    auto result = std::async(std::launch::async, [this, blob, chunk] {
      return read(blob, chunk * kChunkBytes, 100) == content.substr(chunk * kChunkBytes, 100);
    });
    EXPECT_TRUE(eventually([&] { return transfers->counters().misses > misses; }));
    return result;
  }
  void await_requests(size_t count) {
    ASSERT_TRUE(eventually([&] { return sources.requests().size() == count; }));
  }
  [[nodiscard]] uint64_t disk_bytes() const {
    uint64_t total = 0;
    for (const std::string& name : list_directory(folder)) {
      struct stat status {};
      if (::stat((folder / name).c_str(), &status) == 0)
        total += static_cast<uint64_t>(status.st_blocks) * 512;
    }
    return total;
  }
  [[nodiscard]] bool cached(const std::string& blob) const {
    return path_exists(folder / stub_for(blob).cache_name());
  }
  // Reads all of it, and waits until no thread has it open.
  void use(const std::string& blob) {
    EXPECT_TRUE(read(open(blob), 0, blob.size()) == blob);
    EXPECT_TRUE(eventually([&] { return cache->open_bytes() == 0; }));
  }

  const std::string content = noise(4 * kMiB + 17, 1);
  Scratch scratch;
  const Path folder = scratch / "cache/blocks";
  FakeSources sources;
  std::function<bool(const std::string&)> may_evict = [](const std::string&) { return true; };
  std::optional<BlockCache> cache;
  std::optional<Transfers> transfers;
};

TEST_F(Fetching, DuplicateReadsShareOneRequestAndSurviveARestart) {
  start();
  sources.set(Mood::kStalled);
  std::vector<std::future<bool>> reads(10);
  for (auto& result : reads) result = start_read(open(content), 7);
  sources.set(Mood::kWell);
  for (auto& result : reads) EXPECT_TRUE(result.get());
  reads.clear();
  start();
  EXPECT_EQ(read(open(content), 7 * kChunkBytes + 5, 20), content.substr(7 * kChunkBytes + 5, 20));
  EXPECT_THAT(sources.requests(), ElementsAre(chunks(7, 1)));
}

TEST_F(Fetching, QueuedNeighboursTravelTogether) {
  start();
  const auto blob = open(content);
  sources.set(Mood::kStalled);
  std::vector<std::future<bool>> reads;
  for (uint64_t busy = 0; busy < 16; ++busy) {
    reads.push_back(start_read(blob, 2 * busy));
    await_requests(busy + 1);
  }
  for (const uint64_t chunk : {102, 100, 103, 101}) reads.push_back(start_read(blob, chunk));
  transfers->fetch_ahead(blob, {104, 105});
  sources.set(Mood::kWell);
  for (auto& result : reads) EXPECT_TRUE(result.get());
  EXPECT_THAT(sources.requests(),
              ::testing::AllOf(::testing::SizeIs(17), ::testing::Contains(chunks(100, 5))));
}

TEST_F(Fetching, ReadingAheadGrowsForASequentialReader) {
  start();
  const auto blob = open(content);
  for (uint64_t at = 0; at < content.size(); at += 4096) {
    std::string page(std::min<uint64_t>(4096, content.size() - at), '\0');
    transfers->read(blob, at, as_mutable_bytes(page), {.read_ahead = true});
    ASSERT_EQ(page, content.substr(at, 4096));
    // A reader that overtakes an answer still on its way asks in smaller pieces.
    transfers->await_quiet(*blob);
  }
  EXPECT_EQ(sources.requests().front(), chunks(0, 3));
  EXPECT_LE(sources.requests().size(), 12);
  EXPECT_EQ(transfers->counters().fetched_bytes, content.size());
}

TEST_F(Fetching, AWantedChunkOvertakesThoseFetchedAhead) {
  start();
  const auto blob = open(content);
  sources.set(Mood::kStalled);
  for (uint64_t chunk = 0; chunk < 100; chunk += 2) transfers->fetch_ahead(blob, {chunk, chunk + 1});
  await_requests(8);
  auto wanted = start_read(blob, 98);
  await_requests(9);
  EXPECT_EQ(sources.requests().back(), chunks(98, 1));
  sources.set(Mood::kWell);
  EXPECT_TRUE(wanted.get());
  transfers->await_quiet(*blob);
  EXPECT_EQ(sources.requests().size(), 50);
}

TEST_F(Fetching, AStalledServerDelaysNeitherAnotherNorWhatIsCached) {
  start();
  const auto stalled = open(content);
  read(stalled, 99 * kChunkBytes, 1);
  sources.set(Mood::kStalled);
  std::vector<std::future<bool>> reads;
  for (uint64_t chunk = 0; chunk < 40; chunk += 2) reads.push_back(start_read(stalled, chunk));
  EXPECT_EQ(read(open(content, 'b'), 0, 10), content.substr(0, 10));
  EXPECT_EQ(read(stalled, 99 * kChunkBytes, 10), content.substr(99 * kChunkBytes, 10));
  EXPECT_EQ(transfers->counters().waiting_reads, 20);
  sources.set(Mood::kWell);
}

TEST_F(Fetching, APeerIsAnsweredWhileAllOurOwnReadsWaitForPeers) {
  start();
  const auto blob = open(content);
  sources.set(Mood::kStalled);
  std::vector<std::future<bool>> reads;
  for (uint64_t busy = 0; busy < 16; ++busy) {
    reads.push_back(start_read(blob, 2 * busy));
    await_requests(busy + 1);
  }
  auto queued = start_read(blob, 50);
  std::string bytes(10, '\0');
  transfers->read(blob, 50 * kChunkBytes, as_mutable_bytes(bytes), {.for_peer = true});
  EXPECT_EQ(bytes, content.substr(50 * kChunkBytes, 10));
  EXPECT_TRUE(queued.get());
  EXPECT_EQ(sources.requests().size(), 17);
  sources.set(Mood::kWell);
}

TEST_F(Fetching, ShortAndMissingRepliesFailCacheNothingAndAreOverWhenTheSourceIsBack) {
  start(64 * kMiB, Milliseconds(150));
  const auto blob = open(content);
  read(blob, 0, kChunkBytes);
  for (const Mood mood : {Mood::kEmptyReply, Mood::kHalfReply, Mood::kDown, Mood::kStalled}) {
    sources.set(mood);
    const Clock::time_point began = Clock::now();
    expect_error(ErrorCode::kRetry, "gave up after 0.15 s", [&] { read(blob, kChunkBytes, 10); });
    EXPECT_GE(milliseconds_since(began), 150);
    EXPECT_EQ(blob->entry().file()->listed_bytes(), kChunkBytes);
  }
  sources.set(Mood::kWell);
  transfers->await_quiet(*blob);
  transfers->fetch_ahead(blob, {1, 2});
  transfers->await_quiet(*blob);
  EXPECT_EQ(read(blob, kChunkBytes, 10), content.substr(kChunkBytes, 10));
}

TEST_F(Fetching, AReadOutlastsAnOutageButNotALostBlob) {
  start();
  const auto blob = open(content);
  sources.set(Mood::kDown);
  auto waiting = start_read(blob, 3);
  ASSERT_TRUE(eventually([&] { return sources.requests().size() >= 2; }));
  sources.set(Mood::kWell);
  EXPECT_TRUE(waiting.get());
  sources.set(Mood::kLost);
  expect_error(ErrorCode::kNotFound, "no such blob", [&] { read(blob, 0, 1); });
}

TEST_F(Fetching, RandomReadsAreRightAndWithinTheLimitWhileChunksAreEvicted) {
  for (const uint64_t limit_bytes : {uint64_t{0}, 200 * kKiB, 3 * kMiB}) {
    start(limit_bytes);
    std::vector<std::jthread> readers;
    for (unsigned seed = 0; seed < 4; ++seed) {
      readers.emplace_back([&, blob = open(content), seed] {
        std::mt19937 random(seed);
        for (int round = 0; round < 100; ++round) {
          const uint64_t at = random() % content.size();
          const uint64_t length = std::min<uint64_t>(random() % 200'000, content.size() - at);
          ASSERT_TRUE(read(blob, at, length) == content.substr(at, length));
          ASSERT_LE(disk_bytes(), limit_bytes);
        }
      });
    }
    readers.clear();
    EXPECT_GE(disk_bytes(), limit_bytes / 10);
  }
}

TEST_F(Fetching, TheLeastRecentlyUsedBlobGoesFirstAndASparedOneStays) {
  const std::string a = noise(kMiB, 2), b = noise(kMiB, 3), c = noise(kMiB, 4), d = noise(kMiB, 5);
  start(2 * kMiB + 300 * kKiB);
  for (const std::string& blob : {a, b, a, c}) use(blob);
  EXPECT_TRUE(cached(a) && !cached(b) && cached(c));
  may_evict = [&](const std::string& name) { return name != stub_for(a).cache_name(); };
  use(d);
  EXPECT_TRUE(cached(a) && !cached(c) && cached(d));
  EXPECT_FALSE(cache->trim(0));
  EXPECT_TRUE(cached(a) && !cached(d));
}

TEST_F(Fetching, ReadsPassByACacheThatCannotBeWrittenOrIsSlowToEvict) {
  cache.emplace(scratch / "elsewhere/deep/down", kMiB, may_evict);
  transfers.emplace(*cache, sources, std::chrono::seconds(30), no_progress());
  use(content);

  std::promise<void> answer;
  may_evict = [later = answer.get_future().share()](const std::string&) { return later.wait(), true; };
  start(kMiB);
  EXPECT_TRUE(read(open(content), 0, content.size()) == content);
  EXPECT_LE(disk_bytes(), kMiB);
  answer.set_value();
}

TEST_F(Fetching, ReplayMergesNeighboursSkipsWhatDoesNotExistAndKeepsToItsLimit) {
  start();
  const auto blob = open(content);
  read(blob, 0, 1);
  const Trace trace{{1, chunks(11, 1)}, {0, chunks(50, 1)},      {1, chunks(40, 2)}, {9, chunks(1, 1)},
                    {1, chunks(10, 1)}, {1, chunks(999'999, 1)}, {1, chunks(12, 1)}, {1, chunks(70, 1)}};
  EXPECT_TRUE(replay(*transfers, {nullptr, blob}, trace, 5 * kChunkBytes));
  EXPECT_THAT(sources.requests(), UnorderedElementsAre(chunks(0, 1), chunks(10, 3), chunks(40, 2)));
  sources.set(Mood::kDown);
  EXPECT_FALSE(replay(*transfers, {nullptr, blob}, trace, kGiB));
}

TEST_F(Fetching, CompletionKeepsToItsRateAndVerifies) {
  start();
  const Options options{.download_bytes_per_second = 10 * kMiB, .download_delay = {}};
  const auto blob = open(content);
  const Clock::time_point began = Clock::now();
  Completion completion(*cache, *transfers, options, no_progress());
  const auto task = completion.add(blob);
  ASSERT_TRUE(eventually([&] { return blob->entry().file()->verdict() == cache::Verdict::kGood; }));
  EXPECT_GE(milliseconds_since(began), 400);
  EXPECT_EQ(transfers->counters().fetched_bytes, content.size());
}

TEST_F(Fetching, CompletionReplacesBytesThatWereWrongOnceAndCondemnsASourceThatStaysWrong) {
  start();
  const Options options{.download_bytes_per_second = kGiB, .download_delay = {}};
  Completion completion(*cache, *transfers, options, no_progress());
  const auto unlucky = open(content, 'a');
  const auto wrong = open(content, 'b');
  sources.set(Mood::kWrongBytes, 'a');
  sources.set(Mood::kWrongBytes, 'b');
  ASSERT_NE(read(unlucky, 0, 10), content.substr(0, 10));
  sources.set(Mood::kWell, 'a');

  const auto tasks = {completion.add(unlucky), completion.add(wrong)};
  ASSERT_TRUE(eventually([&] { return unlucky->entry().file()->verdict() == cache::Verdict::kGood; }));
  EXPECT_EQ(read(unlucky, 0, 10), content.substr(0, 10));
  ASSERT_TRUE(eventually([&] { return wrong->entry().file()->verdict() == cache::Verdict::kBad; }));
  expect_error(ErrorCode::kDamaged, "does not hold the bytes", [&] { read(wrong, 0, 10); });
}

TEST_F(Fetching, CompletionLeavesAloneWhatWouldNotFit) {
  start(2 * kMiB);
  const Options options{.download_bytes_per_second = kGiB, .download_delay = {}};
  Completion completion(*cache, *transfers, options, no_progress());
  const auto small = open(noise(kMiB, 2));
  const auto tasks = {completion.add(open(content)), completion.add(small)};
  ASSERT_TRUE(eventually([&] { return small->entry().file()->verdict() == cache::Verdict::kGood; }));
  EXPECT_EQ(transfers->counters().fetched_bytes, kMiB);
}

}  // namespace
}  // namespace aenv::lazy
