#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "base/socket.h"
#include "guest/init/account.h"
#include "guest/protocol/link.h"
#include "guest/protocol/session.h"
#include "unit/support.h"

namespace aenv::agent {
namespace {

Deadline soon() { return Deadline::after(std::chrono::seconds(20)); }

void send_frame(int fd, const Frame& frame) {
  FrameWriter writer;
  writer.add(frame);
  writer.write_to(fd);
}

// A link whose guest is the test, which can send what no honest agent would.
class LinkTest : public ::testing::Test {
 protected:
  LinkTest() {
    std::signal(SIGPIPE, SIG_IGN);
    auto [ours, theirs] = make_socket_pair();
    guest_ = std::move(theirs);
    link_.connect(std::move(ours));
    answer_while([&] { link_.greet({.reason = HelloReason::kNewVm}, soon()); });
  }

  Frame receive() {
    for (;;) {
      if (const auto frame = reader_.next()) return *frame;
      if (!wait_readable(guest_.get(), soon()) || !reader_.read_from(guest_.get()))
        throw std::runtime_error("no frame");
    }
  }

  // A slow host greets again, to correct the clock.
  void answer_while(const std::function<void()>& ask) {
    auto asking = std::async(std::launch::async, ask);
    for (bool first = true; asking.wait_for(Milliseconds(1)) != std::future_status::ready;) {
      if (!std::exchange(first, false) && !wait_readable(guest_.get(), Deadline::after({}))) continue;
      send_frame(guest_.get(), {FrameType::kAnswer, receive().channel, encode(Answer())});
    }
    asking.get();
  }

  Link link_{UniqueFd()};
  UniqueFd guest_;
  FrameReader reader_;
};

TEST_F(LinkTest, NothingReachesAFrozenGuest) {
  const UniqueFd client = link_.open_client();
  answer_while([&] { link_.freeze(soon()); });
  send_frame(client.get(), {FrameType::kList, 0, {}});
  EXPECT_FALSE(wait_readable(guest_.get(), Deadline::after(Milliseconds(100))));
  auto greeting = std::async(std::launch::async, [&] { link_.greet({}, soon()); });
  EXPECT_EQ(receive().type, FrameType::kHello);
  EXPECT_EQ(receive().type, FrameType::kList);
  guest_.reset();
  test::expect_error(ErrorCode::kDisconnected, "the guest stopped", [&] { greeting.get(); });
}

TEST_F(LinkTest, AnOversizedFrameBreaksTheLink) {
  write_all(guest_.get(), as_bytes(std::string(12, '\xff')), "the link");
  ASSERT_TRUE(wait_readable(link_.broken_fd(), soon()));
  EXPECT_THAT(link_.why_broken(), ::testing::HasSubstr("a frame of"));
}

TEST_F(LinkTest, AFloodCutsOffOneClientOnly) {
  const UniqueFd flooded = link_.open_client();
  send_frame(flooded.get(), {FrameType::kList, 0, {}});
  const ChannelId channel = receive().channel;
  for (int i = 0; i < 200; ++i)
    send_frame(guest_.get(), {FrameType::kStdout, channel, std::string(kMaxDataBytes, 'x')});
  EXPECT_EQ(receive().type, FrameType::kClose);
  answer_while([&] { link_.freeze(soon()); });
}

TEST_F(LinkTest, ASilentGuestIsReportedInTime) {
  test::expect_error(ErrorCode::kNoAnswer, "did not answer in time",
                     [&] { link_.freeze(Deadline::after(Milliseconds(20))); });
}

// Agents inside stored snapshots read these very bytes.
TEST(Messages, KeepTheirWireFormat) {
  using namespace std::string_literals;
  EXPECT_EQ(encode(Failure{FailureKind::kProgramNotFound, "no"}),
            "\1\0\0\0\10\0\0\0\3\0\0\0\0\0\0\0\2\0\0\0\2\0\0\0no"s);
}

TEST(Messages, SkipUnknownFieldsAndDefaultAbsentOnes) {
  const auto run =
      decode<agent::Run>(Fields().add(999, "later").add(1, "a").add(1, "").add(11, uint64_t{7}).encode());
  EXPECT_EQ(run.argv, (std::vector<std::string>{"a", ""}));
  EXPECT_EQ(run.timeout_ms, 7);
  EXPECT_FALSE(run.detached);
}

TEST(Messages, ACutPayloadIsDamaged) {
  const std::string whole = encode(Failure{.message = "text"});
  for (const size_t cut : {1, 7, 9, 17, 27}) {
    test::expect_error(ErrorCode::kDamaged, "malformed", [&] { decode<Failure>(whole.substr(0, cut)); });
  }
}

TEST(Accounts, ResolveAsInAContainer) {
  const auto find = [](std::string_view user) {
    return guest::find_account(user,
                               "root:x:0:0::/root:/bin/sh\r\nbroken\nann:x:1000:100::/home/ann:/bin/zsh",
                               "users:x:100:\nstaff:x:50:joanna,ann\nother:x:60:joanna\n");
  };
  EXPECT_EQ(find("").shell, "/bin/sh");
  EXPECT_EQ(find("ann").groups, (std::vector<gid_t>{100, 50}));
  EXPECT_EQ(find("1000").home, "/home/ann");
  EXPECT_EQ(find("ann:other").groups, std::vector<gid_t>{60});
  EXPECT_EQ(find("77").gid, 0);
  EXPECT_EQ(find("77:88").gid, 88);
  EXPECT_EQ(guest::find_account("root:root", "", "").uid, 0);
  test::expect_error(ErrorCode::kNotFound, "no user '4294967296'", [&] { find("4294967296"); });
  test::expect_error(ErrorCode::kNotFound, "no group 'none'", [&] { find("ann:none"); });
}

}  // namespace
}  // namespace aenv::agent
