#include <csignal>
#include <thread>

#include "base/json.h"
#include "base/lock.h"
#include "base/process.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "unit/support.h"

namespace aenv::test {
namespace {

using namespace std::chrono_literals;

Deadline soon() { return Deadline::after(20ms); }
Deadline in_a_minute() { return Deadline::after(60s); }

TEST(Environment, AnyBytesComeBackFromItsEncoding) {
  const Environment given({"A=with space %41 \xff\n", "AB=", "C==="});
  const Environment decoded = Environment::decode(given.encode());
  EXPECT_EQ(decoded.entries(), given.entries());
  EXPECT_EQ(decoded.value("C"), "==");
  EXPECT_EQ(decoded.value("PATH"), "");
}

TEST(AtomicFile, AppearsWholeOrLeavesNothing) {
  const Scratch scratch;
  write_file_atomically(scratch / "file", "old");
  for (const bool commit : {false, true}) {
    {
      AtomicFile file(scratch / "file");
      write_all(file.fd(), as_bytes("new"), "file");
      EXPECT_EQ(read_file(scratch / "file"), "old");
      if (commit) file.commit();
    }
    EXPECT_EQ(read_file(scratch / "file"), commit ? "new" : "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
  }
}

TEST(File, ErrorsNameTheFileAndTellMissingFromDamaged) {
  const Scratch scratch;
  write_file_atomically(scratch / "file", "12345");
  expect_error(ErrorCode::kNotFound, "absent", [&] { read_file(scratch / "absent"); });
  expect_error(ErrorCode::kDamaged, "larger than the limit", [&] { read_file(scratch / "file", 4); });
  std::array<std::byte, 4> buffer{};
  expect_error(ErrorCode::kDamaged, "ends early",
               [&] { pread_exact(open_file(scratch / "file", O_RDONLY).get(), buffer, 2, "file"); });
  EXPECT_EQ(read_file_if_exists(scratch / "file/under"), std::nullopt);
}

TEST(File, LinkingNeverReplacesAndRemovingNeverFollowsALink) {
  const Scratch scratch;
  make_directories(scratch / "tree/deep/er");
  write_file_atomically(scratch / "a", "a");
  write_file_atomically(scratch / "b", "b");
  write_file_atomically(scratch / ".hidden", "");
  EXPECT_FALSE(link_or_copy(scratch / "a", scratch / "b"));
  EXPECT_TRUE(link_or_copy(scratch / "b", scratch / "c"));
  EXPECT_EQ(read_file(scratch / "c"), "b");
  std::filesystem::create_directory_symlink(scratch.path(), scratch / "tree/link");
  remove_tree(scratch / "tree");
  remove_tree(scratch / "tree");
  EXPECT_THAT(list_directory(scratch.path()), testing::ElementsAre("a", "b", "c"));
}

TEST(FileLock, SharesOrExcludesAndEndsWithItsHolder) {
  const Scratch scratch;
  const Path path = scratch / "lock";
  EXPECT_FALSE(FileLock::try_acquire_existing(path, LockMode::kShared));
  std::optional<FileLock> shared = FileLock::acquire(path, LockMode::kShared);
  EXPECT_TRUE(FileLock::try_acquire(path, LockMode::kShared));
  expect_error(ErrorCode::kRetry, "is holding",
               [&] { FileLock::acquire(path, LockMode::kExclusive, soon()); });
  shared.reset();
  EXPECT_TRUE(FileLock::try_acquire(path, LockMode::kExclusive));
}

TEST(FileLock, ExcludesEvenWhenHoldersRemoveTheFile) {
  const Scratch scratch;
  std::atomic<int> inside = 0;
  const auto contend = [&] {
    for (int round = 0; round < 300; ++round) {
      const FileLock lock = FileLock::acquire(scratch / "lock", LockMode::kExclusive);
      EXPECT_EQ(++inside, 1);
      std::this_thread::yield();
      --inside;
      remove_tree(scratch / "lock");
    }
  };
  const std::array<std::jthread, 3> threads{std::jthread(contend), std::jthread(contend),
                                            std::jthread(contend)};
}

TEST(Child, GetsItsWordsItsEnvironmentAndOnlyItsDescriptors) {
  const UniqueFd stray(::fcntl(STDERR_FILENO, F_DUPFD, 50));
  Pipe pipe = make_pipe();
  Child child(
      {.program = "/bin/sh",
       .arguments = {"-c", "echo \"$1|$HOME|$PWD\" >&3; test ! -e /proc/self/fd/50 && exit 7", "-", "a  $b"},
       .environment = {"HOME=elsewhere"},
       .fds = {-1, -1, -1, pipe.write_end.get()},
       .directory = "/proc"});
  pipe.write_end.reset();
  EXPECT_EQ(read_to_end(pipe.read_end.get(), "pipe", kKiB), "a  $b|elsewhere|/proc\n");
  EXPECT_EQ(child.wait(in_a_minute()), 7);
}

TEST(Child, ReportsSignalsAndFailuresToStart) {
  Child child({.program = "/bin/sleep", .arguments = {"100"}});
  EXPECT_EQ(child.wait(soon()), std::nullopt);
  child.signal(SIGTERM);
  EXPECT_EQ(child.wait(in_a_minute()), 128 + SIGTERM);
  expect_error(ErrorCode::kNotFound, "running /absent", [] { Child({.program = "/absent"}); });
  expect_error(ErrorCode::kRetry, "did not finish", [] { run_program("/bin/sleep", {"100"}, soon()); });
  EXPECT_EQ(find_program("absent-program"), std::nullopt);
}

TEST(ProcessId, NamesOneProcessForGood) {
  ProcessId id;
  {
    const Child child({.program = "/bin/sleep", .arguments = {"100"}});
    id = ProcessId::parse(ProcessId::of(child.pid()).value().to_string());
    ProcessId reused = id;
    ++reused.start_ticks;
    reused.kill_and_wait(in_a_minute());
    EXPECT_FALSE(reused.alive());
    EXPECT_TRUE(id.alive());
  }
  EXPECT_FALSE(id.alive());
  expect_error(ErrorCode::kDamaged, "does not name a process", [] { ProcessId::parse("12"); });
}

TEST(Socket, WorksAtAPathOfAnyLength) {
  const Scratch scratch;
  const Path folder = scratch / std::string(200, 'x');
  make_directories(folder);
  EXPECT_FALSE(try_connect_unix(folder / "socket"));
  UniqueFd listener = listen_unix(folder / "socket");
  EXPECT_TRUE(try_connect_unix(folder / "socket"));
  listener.reset();
  EXPECT_FALSE(try_connect_unix(folder / "socket"));
}

TEST(Rpc, CarriesLargeMessagesWithDescriptors) {
  const auto sockets = make_socket_pair();
  const UniqueFd file = make_memory_file("file", as_bytes("content"));
  const Json sent = std::string(kMiB, 'x');
  const std::jthread sender(
      [&] { send_message(sockets.first.get(), sent, "peer", in_a_minute(), std::array{file.get()}); });
  Json received;
  std::vector<UniqueFd> fds;
  ASSERT_TRUE(receive_message(sockets.second.get(), received, "peer", in_a_minute(), &fds));
  EXPECT_TRUE(received == sent);
  ASSERT_EQ(fds.size(), 1U);
  EXPECT_EQ(read_to_end(fds[0].get(), "file", kKiB), "content");
}

TEST(Rpc, CarriesErrorsAndNoticesAPeerThatIsSilentGoneOrMad) {
  auto sockets = make_socket_pair();
  const auto receive = [&] { receive_reply(sockets.second.get(), "the peer", soon()); };
  EXPECT_FALSE(reply_with(sockets.first.get(), []() -> Json { fail(ErrorCode::kNotFound, "no \xff here"); }));
  expect_error(ErrorCode::kNotFound, "no \xff here", receive);
  expect_error(ErrorCode::kRetry, "the peer did not answer in time", receive);
  write_all(sockets.first.get(), as_bytes("\xff\xff\xff\xff"), "socket");
  expect_error(ErrorCode::kDamaged, "the peer sent a message of", receive);
  sockets.first.reset();
  expect_error(ErrorCode::kDisconnected, "the peer went away", receive);
}

}  // namespace
}  // namespace aenv::test
