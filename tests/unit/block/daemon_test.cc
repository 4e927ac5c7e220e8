#include <sys/mman.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/json.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "storage/block/client.h"
#include "storage/block/launch.h"
#include "storage/block/nbd_protocol.h"
#include "storage/block/runtime_folder.h"
#include "storage/layer/index_log.h"
#include "unit/layer/support.h"
#ifndef AENV_WITHOUT_UBLK
#include "storage/block/ublk_control.h"
#endif

namespace aenv::block {
namespace {

using namespace layer::test;

Deadline in_a_minute() { return Deadline::after(std::chrono::seconds(60)); }

bool eventually(const std::function<bool()>& condition) {
  const Deadline deadline = in_a_minute();
  while (!condition() && !deadline.passed()) std::this_thread::sleep_for(Milliseconds(5));
  return condition();
}

// A client that can break the protocol's rules.
class RawNbd {
 public:
  explicit RawNbd(const ExportInfo& info) : socket_(try_connect_unix(info.nbd_socket)) {
    receive(18);
    send(std::string("\0\0\0\3IHAVEOPT\0\0\0\1\0\0\0\0", 20));
    receive(10);
  }

  // The error of the reply, or -1 if the server hung up.
  int request(uint16_t command, uint64_t offset, uint32_t length, std::string_view payload = {}) {
    std::array<std::byte, nbd::kRequestBytes> header{};
    store_be(&header[0], nbd::kRequestMagic);
    store_be(&header[6], command);
    store_be(&header[16], offset);
    store_be(&header[24], length);
    send(std::string(as_text(header)).append(payload));
    const std::string reply = receive(nbd::kReplyBytes);
    return reply.empty() ? -1 : static_cast<int>(load_be<uint32_t>(&as_bytes(reply)[4]));
  }

  std::string read(uint64_t offset, uint32_t length) {
    return request(nbd::kRead, offset, length) == 0 ? receive(length) : "";
  }

 private:
  void send(std::string_view bytes) { send_all(socket_.get(), as_bytes(bytes), "NBD", in_a_minute()); }
  std::string receive(size_t count) {
    std::string bytes(count, '\0');
    bytes.resize(read_up_to(socket_.get(), as_mutable_bytes(bytes), "NBD", in_a_minute()));
    return bytes;
  }

  UniqueFd socket_;
};

// A process that holds exports, as a VM's supervisor does.
struct Holder {
  Child child{{.program = "/bin/sleep", .arguments = {"600"}}};
  ProcessId id = ProcessId::of(child.pid()).value();
};

class Mapping {
 public:
  Mapping(const Path& path, size_t size) : fd_(open_file(path, O_RDWR)) {
    bytes_ = {
        static_cast<std::byte*>(::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd_.get(), 0)),
        size};
  }
  ~Mapping() { ::munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] MutableBytes bytes() const { return bytes_; }
  [[nodiscard]] bool holds(const Bytes& model) const { return as_text(bytes_) == as_text(model); }

 private:
  UniqueFd fd_;
  MutableBytes bytes_;
};

class BlockDaemon : public ::testing::Test {
 protected:
  void TearDown() override { client_.stop(true); }

  ExportInfo add_upper(const Holder& holder, Transport transport = Transport::kNbd) {
    return client_.add({{base_}, scratch_ / "upper", transport, holder.id});
  }
  ExportInfo add_memory(const Holder& holder) {
    return client_.add({{base_}, std::nullopt, Transport::kFuse, holder.id, Use::kMemory});
  }
  void kill_daemon() { ProcessId::of(client_.daemon().value().pid).value().kill_and_wait(in_a_minute()); }
  void kill_daemon_and_keeper() {
    const DaemonInfo daemon = client_.daemon().value();
    ::kill(daemon.pid, SIGSTOP);
    for (const pid_t pid : {daemon.keeper_pid, daemon.pid})
      ProcessId::of(pid).value().kill_and_wait(in_a_minute());
  }

  // As a supervisor of an earlier release does before it stops its VMM.
  void announce_restack(const ExportInfo& info) {
    const DaemonFiles files(store::Store::open(scratch_ / "state"));
    call(try_connect_unix(files.socket()).get(), {{"op", "expect-restack"}, {"id", info.id}}, "the daemon",
         in_a_minute());
  }
  [[nodiscard]] uint64_t durable_entries() const {
    return layer::IndexLog::open(scratch_ / "upper/0.index", O_RDONLY).value().synced_count();
  }

  Scratch scratch_;
  Dice dice_{1};
  Bytes model_ = Bytes(2 * kMiB);
  Path base_ = write_random_layer(scratch_ / "base", model_, dice_, 200);
  Client client_{store::Store::open(scratch_ / "state")};
};

class FuseDaemon : public BlockDaemon {
 protected:
  void SetUp() override {
    if (const auto obstacle = why_unavailable(Transport::kFuse)) GTEST_SKIP() << *obstacle;
  }
};

#ifndef AENV_WITHOUT_UBLK
// Recent kernels have no limit for root, so the refusal is a fake.
TEST(Ublk, WithNoFreeSlotAddingGivesUpAndNamesTheLimit) {
  int attempts = 0;
  expect_error(ErrorCode::kNoFreeDevice, "ublks_max) or this process lacks permission", [&] {
    ublk::add_with_retries([&] {
      ++attempts;
      return -EACCES;
    });
  });
  EXPECT_EQ(attempts, 5);
  attempts = 0;
  ublk::add_with_retries([&] { return ++attempts < 3 ? -EACCES : 0; });
  EXPECT_EQ(attempts, 3);
}
#endif

TEST_F(BlockDaemon, ClientsThatRaceToStartItShareOneExportByInode) {
  std::vector<std::future<ExportInfo>> added;
  for (int i = 0; i < 16; ++i) {
    const Path link = scratch_ / std::to_string(i);
    std::filesystem::create_hard_link(base_, link);
    added.push_back(std::async(std::launch::async, [this, link] {
      ExportInfo info = client_.add({.layers = {link}});
      remove_tree(link);
      return info;
    }));
  }
  for (auto& future : added) future.wait();
  remove_tree(base_);
  kill_daemon();
  const std::vector<ExportInfo> exports = client_.list();
  ASSERT_EQ(exports.size(), 1U);
  EXPECT_EQ(exports[0].references, 16U);
  for (auto& future : added) EXPECT_EQ(future.get().id, exports[0].id);
  EXPECT_TRUE(RawNbd(exports[0]).read(0, 2 * kMiB) == as_text(model_));
}

TEST_F(BlockDaemon, AReferenceEndsWithItsHolder) {
  const Holder first;
  const Holder second;
  client_.release(first.id);
  EXPECT_FALSE(client_.daemon());

  const ExportInfo info = add_upper(first);
  EXPECT_EQ(add_upper(first).id, info.id);
  expect_error(ErrorCode::kFailed, "in use by export", [&] { add_upper(second); });
  expect_error(ErrorCode::kFailed, "in use by process", [&] { client_.remove(info.id); });
  expect_error(ErrorCode::kFailed, "in use by process", [&] { client_.stop(); });
  ASSERT_EQ(RawNbd(info).request(nbd::kWrite, 3, 5, "hello"), 0);

  client_.release(first.id);
  EXPECT_TRUE(client_.list().empty());
  EXPECT_EQ(RawNbd(add_upper(second)).read(3, 5), "hello");
  second.child.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return client_.list().empty(); }));
}

TEST_F(BlockDaemon, NbdRefusesBadRequestsAndGoesOn) {
  const Holder holder;
  const ExportInfo info = add_upper(holder);
  RawNbd nbd(info);
  EXPECT_EQ(nbd.request(nbd::kRead, 2 * kMiB - 1, 2), EINVAL);
  EXPECT_EQ(nbd.request(nbd::kRead, UINT64_MAX, 512), EINVAL);
  EXPECT_EQ(nbd.request(nbd::kRead, 0, UINT32_MAX), EINVAL);
  EXPECT_EQ(nbd.request(nbd::kWrite, 2 * kMiB, 1, "x"), EINVAL);
  EXPECT_EQ(nbd.request(nbd::kTrim, 4096, UINT32_MAX), EINVAL);
  EXPECT_EQ(nbd.request(99, 0, 0), EINVAL);
  EXPECT_TRUE(nbd.read(0, 2 * kMiB) == as_text(model_));
  EXPECT_EQ(nbd.request(nbd::kWrite, 0, UINT32_MAX), -1);
  EXPECT_EQ(RawNbd(client_.add({.layers = {base_}})).request(nbd::kWrite, 0, 1, "x"), EPERM);
}

TEST_F(BlockDaemon, ARestackOutlastsTheDaemonAndTheWatchStaysQuiet) {
  const Holder holder;
  const ExportInfo info = add_upper(holder);
  Watch watch = client_.watch(holder.id);
  ASSERT_EQ(RawNbd(info).request(nbd::kWrite, 0, 5, "first"), 0);
  PendingRestack pending = client_.begin_restack(info.id, scratch_ / "sealed");
  kill_daemon();
  ASSERT_TRUE(pending.wait());
  put(model_, 0, Bytes(as_bytes("first").begin(), as_bytes("first").begin() + 5));
  EXPECT_TRUE(reads_as(layer::Stack::open({base_, scratch_ / "sealed"}), model_));

  ASSERT_TRUE(wait_readable(watch.fd(), in_a_minute()));
  EXPECT_EQ(watch.failure(), std::nullopt);
  EXPECT_FALSE(wait_readable(watch.fd(), Deadline::after({})));
  client_.remove(info.id, true);
  ASSERT_TRUE(wait_readable(watch.fd(), in_a_minute()));
  EXPECT_THAT(watch.failure().value_or(""), ::testing::HasSubstr("was removed"));
}

TEST_F(BlockDaemon, AnNbdFlushIsDurableWhenAnsweredThoughARestackIsComing) {
  const Holder holder;
  const ExportInfo info = add_upper(holder);
  announce_restack(info);
  RawNbd connection(info);
  ASSERT_EQ(connection.request(nbd::kWrite, 3, 5, "hello"), 0);
  EXPECT_EQ(durable_entries(), 0U);
  ASSERT_EQ(connection.request(nbd::kFlush, 0, 0), 0);
  EXPECT_EQ(durable_entries(), 1U);
}

TEST_F(FuseDaemon, AnFsyncIsDurableWhenAnsweredThoughARestackIsComing) {
  const Holder holder;
  const ExportInfo info = add_upper(holder, Transport::kFuse);
  announce_restack(info);
  const UniqueFd file = open_file(info.location, O_RDWR);
  pwrite_all(file.get(), as_bytes("hello"), 3, "the disk");
  EXPECT_EQ(durable_entries(), 0U);
  sync_file(file.get(), "the disk");
  EXPECT_EQ(durable_entries(), 1U);
}

TEST_F(BlockDaemon, StartsAndRestartsThoughOthersHaveTakenTheNamesOfItsRuntimeFolder) {
  const Holder holder;
  const Path name = add_upper(holder).nbd_socket.parent_path().parent_path().filename();
  client_.stop(true);
  std::vector<Path> taken;
  const ScopeExit tidy([&] {
    for (const Path& path : taken) remove_tree(path);
  });
  for (const char* base : {"/run", "/tmp", "/dev/shm"}) {
    if (::symlink("/", (base / name).c_str()) == 0) taken.push_back(base / name);
  }
  const ExportInfo info = add_upper(holder);
  // The names come free again, and the next daemon must not go back to one.
  for (const Path& path : taken) remove_tree(path);
  kill_daemon();
  EXPECT_EQ(client_.stat(info.id).location, info.location);
  EXPECT_TRUE(RawNbd(info).read(0, 2 * kMiB) == as_text(model_));
}

TEST(RuntimeFolder, LeavesAloneWhatHasTakenItsPlace) {
  const Scratch scratch;
  const auto inheritance = Inheritance::claim(DaemonFiles(store::Store::open(scratch / "state")));
  RuntimeFolder folder = RuntimeFolder::of(inheritance.value());
  make_directories(scratch / "other/kept");
  remove_tree(folder.usual_path());
  std::filesystem::create_symlink(scratch / "other", folder.usual_path());
  const ScopeExit tidy([&] {
    folder.remove();
    ::unlink(folder.usual_path().c_str());
  });
  folder.remove();
  EXPECT_TRUE(folder.renew());
  folder.link("export", scratch.path());
  EXPECT_THAT(list_directory(scratch / "other"), ::testing::ElementsAre("kept"));
}

TEST_F(BlockDaemon, KeepsItsLogShortWhileItRuns) {
  const Holder holder;
  add_upper(holder);
  const Path log = DaemonFiles(store::Store::open(scratch_ / "state")).log();
  std::filesystem::resize_file(log, 8 * kMiB);
  EXPECT_TRUE(eventually([&] { return size_of(log) < kMiB; }));
}

TEST_F(FuseDaemon, MemoryIsCachedOnceForAllAndCannotBeChanged) {
  const Holder first;
  const Holder second;
  const ExportInfo info = add_memory(first);
  EXPECT_TRUE(Mapping(info.location, model_.size()).holds(model_));
  const uint64_t reads = client_.stat(info.id).counters.reads;

  client_.release(first.id);
  ASSERT_EQ(add_memory(second).location, info.location);
  const Mapping sibling(info.location, model_.size());
  EXPECT_TRUE(sibling.holds(model_));
  EXPECT_EQ(client_.stat(info.id).counters.reads, reads);

  const Mapping clone(info.location, model_.size());
  std::memset(clone.bytes().data(), 1, 8192);
  EXPECT_EQ(::fallocate(clone.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kMiB), 0);
  EXPECT_EQ(clone.bytes()[4096], std::byte{1});
  EXPECT_NE(::ftruncate(clone.fd(), 0), 0);
  EXPECT_TRUE(sibling.holds(model_));
  EXPECT_EQ(::pwrite(clone.fd(), "spoilt", 6, 100), -1);
  EXPECT_TRUE(eventually([&] { return sibling.holds(model_); }));
}

TEST_F(FuseDaemon, HolePunchesOfAnyShapeNeverShowInASiblingsMemory) {
  const Holder holder;
  const Mapping sibling(add_memory(holder).location, model_.size());
  const UniqueFd file = open_file(add_memory(holder).location, O_RDWR);
  std::atomic<int> punches = 0;
  const std::jthread balloon([&](const std::stop_token& stop) {
    for (Dice dice(2); !stop.stop_requested(); ++punches) {
      const auto range = dice.range(model_.size(), punches % 4 == 0 ? 512 : 4096);
      ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset),
                  static_cast<off_t>(range.length));
    }
  });
  while (punches < 2000) ASSERT_TRUE(sibling.holds(model_)) << punches;
}

TEST_F(FuseDaemon, MappedMemoryOutlivesAnUpgrade) {
  const Holder holder;
  const Mapping memory(add_memory(holder).location, model_.size());
  EXPECT_TRUE(client_.restart());
  EXPECT_TRUE(memory.holds(model_));
}

// The kernel is never asked to send a request again, so this holds before Linux 6.9 too.
TEST_F(FuseDaemon, RequestsInFlightAreEachAnsweredOnceWhenTheDaemonIsKilled) {
  const Holder holder;
  const UniqueFd file = open_file(add_upper(holder, Transport::kFuse).location, O_RDWR);
  std::atomic<uint64_t> rounds = 0;
  const auto write_and_read_back = [&](const std::stop_token& stop, uint64_t offset_bytes) {
    for (uint64_t value = 1; !stop.stop_requested(); ++value, ++rounds) {
      const std::vector<uint64_t> written(8 * kKiB, value);
      std::vector<uint64_t> read(written.size());
      pwrite_all(file.get(), std::as_bytes(std::span(written)), offset_bytes, "the export");
      pread_exact(file.get(), std::as_writable_bytes(std::span(read)), offset_bytes, "the export");
      ASSERT_TRUE(read == written) << "at " << offset_bytes << ", " << read.front() << " in place of "
                                   << value;
    }
  };
  std::vector<std::jthread> users;
  for (uint64_t at = 0; at < kMiB; at += 128 * kKiB) users.emplace_back(write_and_read_back, at);
  for (int kill = 0; kill < 15; ++kill) {
    const uint64_t before = rounds;
    ASSERT_TRUE(eventually([&] { return rounds > before + 20; }));
    kill_daemon();
  }
}

TEST_F(FuseDaemon, AHolderLearnsThatItsConnectionIsLostForGood) {
  const Holder holder;
  const ExportInfo info = add_upper(holder, Transport::kFuse);
  Watch watch = client_.watch(holder.id);
  const UniqueFd file = open_file(info.location, O_RDWR);
  pwrite_all(file.get(), as_bytes("kept"), 0, "the export");
  kill_daemon_and_keeper();

  ASSERT_TRUE(wait_readable(watch.fd(), in_a_minute()));
  EXPECT_THAT(watch.failure().value_or(""), ::testing::HasSubstr("could not be kept"));
  char byte = 0;
  EXPECT_EQ(::pread(file.get(), &byte, 1, 0), -1);
  EXPECT_EQ(client_.stat(info.id).state, ExportState::kDead);
  client_.release(holder.id);
  EXPECT_EQ(read_file(add_upper(holder, Transport::kFuse).location).substr(0, 4), "kept");
}

}  // namespace
}  // namespace aenv::block
