#include "vmm/qemu/memory_copier.h"

#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "unit/support.h"

namespace aenv::vmm {
namespace {

constexpr uint64_t kPages = 8192;
constexpr uint64_t kSize = kPages * kPageBytes;

// Stands for a restored guest: a private mapping of a file, which a thread writes, reads and frees at random.
class Guest {
 public:
  Guest(int base, uint32_t seed)
      : bytes_(static_cast<std::byte*>(::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE, base, 0))),
        thread_([this, seed](const std::stop_token& stop) { run(seed, stop); }) {}
  ~Guest() {
    thread_ = {};
    ::munmap(bytes_, kSize);
  }

  [[nodiscard]] ProcessMemory memory() const {
    return {::getpid(), reinterpret_cast<uintptr_t>(bytes_), kSize};
  }

  std::unique_lock<std::mutex> stop() {
    wanted_ = true;
    std::unique_lock lock(running_);
    wanted_ = false;
    return lock;
  }

  // Freed pages may hold anything.
  [[nodiscard]] std::vector<uint64_t> pages_unlike(const layer::Stack& stack) const {
    std::vector<uint64_t> wrong;
    std::vector<std::byte> stored(kSize);
    stack.read(0, stored);
    for (uint64_t page = 0; page < kPages; ++page) {
      if (!freed_[page] &&
          std::memcmp(&stored[page * kPageBytes], bytes_ + page * kPageBytes, kPageBytes) != 0)
        wrong.push_back(page);
    }
    return wrong;
  }

 private:
  void run(uint32_t seed, const std::stop_token& stop) {
    std::mt19937 random(seed);
    while (!stop.stop_requested()) {
      while (wanted_) std::this_thread::yield();
      const std::lock_guard lock(running_);
      const uint64_t page = random() % kPages;
      std::byte* const at = bytes_ + page * kPageBytes;
      const auto action = random() % 64;
      if (action == 0) {
        const uint64_t count = std::min<uint64_t>(32, kPages - page);
        ::madvise(at, count * kPageBytes, MADV_DONTNEED);
        std::fill_n(freed_.begin() + static_cast<ptrdiff_t>(page), count, true);
      } else if (action < 32) {
        last_read_ = *at;
      } else {
        action < 36 ? void(std::memset(at, 0, kPageBytes))
                    : store_le(at + random() % 512 * 8, static_cast<uint64_t>(random()));
        freed_[page] = false;
      }
    }
  }

  std::byte* bytes_;
  std::vector<bool> freed_ = std::vector<bool>(kPages);
  volatile std::byte last_read_{};
  std::mutex running_;
  std::atomic<bool> wanted_ = false;
  std::jthread thread_;
};

void check_snapshots(bool tracking, uint32_t seed) {
  const test::Scratch scratch;
  const std::vector<std::byte> filler(kSize, std::byte{0xaa});
  const UniqueFd base = open_file(scratch.path() / "base", O_RDWR | O_CREAT);
  write_all(base.get(), filler, "base");
  std::vector<Path> layers{scratch.path() / "0"};
  const UniqueFd bottom = open_file(layers[0], O_WRONLY | O_CREAT);
  layer::LayerWriter first(bottom.get(), "0", {.virtual_size_bytes = kSize});
  first.write(0, filler);
  first.seal();

  Guest guest(base.get(), seed);
  ProcessMemory memory = guest.memory();
  if (tracking)
    ASSERT_TRUE(memory.start_tracking(UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | 1)))));
  MemoryCopier copier(std::move(memory),
                      {.may_copy_ahead = seed % 2 == 1, .counts_reads_as_writes = seed / 2 % 2 == 1});
  for (uint32_t round = 1; round <= 8; ++round) {
    const Path path = scratch.path() / std::to_string(round);
    const UniqueFd file = open_file(path, O_WRONLY | O_CREAT);
    layer::LayerWriter writer(file.get(), path, {.virtual_size_bytes = kSize});
    int waits = 0;
    const MemoryTarget target{writer, [&] { return layer::Stack::open(layers); }, [&] { ++waits; }};
    // Long enough, in some rounds, for much to change.
    std::this_thread::sleep_for(std::chrono::milliseconds(round % 2 * 20));
    copier.copy_ahead(target);
    ASSERT_EQ(waits, 1);
    const auto stopped = guest.stop();
    copier.save(target);
    if ((round + seed) % 3 == 0) continue;  // a snapshot that fails
    copier.collect(target);
    writer.seal();
    copier.confirm();
    layers.push_back(path);
    ASSERT_EQ(guest.pages_unlike(layer::Stack::open(layers)), std::vector<uint64_t>())
        << "seed " << seed << ", round " << round;
  }
}

TEST(MemoryCopier, TrackedLayersEqualMemoryWhateverFailsBetween) {
  if (!host_tracks_writes()) GTEST_SKIP() << "this kernel has no write tracking";
  for (uint32_t seed = 1; seed <= 3; ++seed) check_snapshots(true, seed);
}

TEST(MemoryCopier, ComparedLayersEqualMemoryWhateverFailsBetween) {
  for (uint32_t seed = 1; seed <= 3; ++seed) check_snapshots(false, seed);
}

TEST(MemoryCopier, PagesThatKvmOnlyCopiedStayOutOfTheLayer) {
  if (!host_tracks_writes()) GTEST_SKIP() << "this kernel has no write tracking";
  for (const bool may_copy_ahead : {false, true}) {
    const Mapping pages = Mapping::anonymous(kMiB);
    ProcessMemory memory(::getpid(), reinterpret_cast<uintptr_t>(pages.bytes().data()), kMiB);
    ASSERT_TRUE(memory.start_tracking(UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | 1)))));
    const test::Scratch scratch;
    std::ranges::fill(pages.bytes(), std::byte{1});
    const UniqueFd base = open_file(scratch / "base", O_WRONLY | O_CREAT);
    layer::LayerWriter below(base.get(), "base", {.virtual_size_bytes = kMiB});
    below.write(0, pages.bytes());
    below.seal();

    pages.bytes()[5 * kPageBytes] = std::byte{2};
    const UniqueFd top = open_file(scratch / "top", O_WRONLY | O_CREAT);
    layer::LayerWriter writer(top.get(), "top", {.virtual_size_bytes = kMiB});
    const MemoryTarget target{writer, [&] { return layer::Stack::open({scratch / "base"}); }};
    MemoryCopier copier(std::move(memory),
                        {.may_copy_ahead = may_copy_ahead, .counts_reads_as_writes = true});
    copier.copy_ahead(target);
    copier.save(target);
    copier.collect(target);
    writer.seal();
    std::vector<std::byte> stored(kMiB);
    layer::Stack::open({scratch / "top"}).read(0, stored);
    EXPECT_EQ(std::ranges::count(stored, std::byte{0}), kMiB - kPageBytes);
    EXPECT_EQ(stored[5 * kPageBytes], std::byte{2});
  }
}

TEST(ProcessMemory, FindsJustTheWrittenPagesHoweverTheyAreSpread) {
  if (!host_tracks_writes()) GTEST_SKIP() << "this kernel has no write tracking";
  constexpr uint64_t kBytes = 160 * kMiB;
  const UniqueFd base = make_memory_file("base");
  ASSERT_EQ(::ftruncate(base.get(), kBytes), 0);
  auto* const bytes = static_cast<volatile char*>(
      ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, base.get(), 0));
  ProcessMemory memory(::getpid(), reinterpret_cast<uintptr_t>(bytes), kBytes);
  ASSERT_TRUE(memory.start_tracking(UniqueFd(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | 1)))));
  std::mt19937 random(1);
  for (const uint32_t one_in : {5000U, 2U, 300U, 1U, 40U, 100'000U}) {
    PageSet written;
    for (uint64_t at = 0; at < kBytes; at += kPageBytes) {
      if (random() % one_in == 0 || at == kBytes - kPageBytes) {
        bytes[at] = 1;
        append(written, {at, kPageBytes});
      } else if (random() % one_in == 1) {
        ASSERT_LE(bytes[at], 1);
      }
    }
    PageSet found;
    memory.take_written(found);
    EXPECT_EQ(found, written) << "one page in " << one_in;
  }
  ::munmap(const_cast<char*>(bytes), kBytes);
}

TEST(PageSet, UnitingJoinsWhatTouchesOrOverlaps) {
  EXPECT_EQ(united({{0, 8}, {16, 4}, {40, 4}}, {{4, 2}, {8, 4}, {18, 10}}),
            (PageSet{{0, 12}, {16, 12}, {40, 4}}));
}

}  // namespace
}  // namespace aenv::vmm
