#include "base/json.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "image/lazy/lender.h"
#include "image/lazy/peer_sources.h"
#include "storage/cache/fetcher_link.h"
#include "support.h"

namespace aenv::lazy {
namespace {

using repo::ByteRange;

struct Summed {
  explicit Summed(size_t size_bytes) {
    const UniqueFd file = make_memory_file("blob", as_bytes(noise(size_bytes, 1)));
    const SummedBlob made = append_chunk_sums(file.get(), size_bytes, "blob");
    bytes = read_file(fd_path(file.get()));
    stub = stub_for(bytes);
    stub.tail = made.tail;
    EXPECT_EQ(made.digest, stub.blob);
    EXPECT_EQ(made.size_bytes, bytes.size());
  }

  std::string bytes;
  cache::Stub stub;
};

TEST(ChunkSums, CoverEveryByteOfABlobOfAnySize) {
  for (const size_t size :
       {size_t{1}, kChunkBytes - 1, kChunkBytes, 2 * kChunkBytes - 1, 1100 * kChunkBytes + 5}) {
    const Summed blob(size);
    const uint64_t tail_at = ChunkSums::tail_offset_bytes(blob.bytes.size());
    ASSERT_EQ(tail_at, size - size % kChunkBytes);
    const auto accepts = [&](const std::string& bytes) {
      const auto sums = ChunkSums::from_tail(bytes.substr(tail_at), bytes.size(), *blob.stub.tail);
      return sums && sums->match(0, as_bytes(bytes).first(tail_at));
    };
    EXPECT_TRUE(accepts(blob.bytes));
    for (const size_t at : {size_t{0}, size / 2, size - 1, blob.bytes.size() - 1}) {
      std::string changed = blob.bytes;
      changed[at] ^= 1;
      EXPECT_FALSE(accepts(changed)) << at << " of " << size;
    }
  }
}

// A broker whose peers give what the test says, which real ones cannot be made to.
class Peers : public ::testing::Test, public BlobSources {
 protected:
  using Peer = std::function<std::string(std::string right)>;

  void read(const cache::Stub&, ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit&) override {
    sink(as_bytes(mirrored.value_or(blob.bytes)).subspan(range.offset_bytes, range.length_bytes));
  }
  void read_without_mirrors(const cache::Stub&, ByteRange range, const repo::Sink& sink,
                            const repo::TransferLimit&) override {
    sink(as_bytes(blob.bytes).subspan(range.offset_bytes, range.length_bytes));
  }

  void listen() {
    make_directories(cache::fetcher_folder(state.path()));
    listener = listen_unix(broker_socket(state.path(), "here"));
  }

  void serve(const std::vector<Peer>& peers) {
    listen();
    broker = std::jthread([this, peers](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (wait_readable(listener.get(), Deadline::after(Milliseconds(10))))
          offer(accept_client(listener.get()), peers);
      }
    });
  }

  void offer(const UniqueFd& client, const std::vector<Peer>& peers) {
    Json message;
    ASSERT_TRUE(receive_message(client.get(), message, "client", Deadline::never()));
    ByteRange left = message.get<PeerRead>().range;
    for (const Peer& peer : peers) {
      if (left.length_bytes == 0) return;
      const std::string bytes = peer(blob.bytes.substr(left.offset_bytes, left.length_bytes));
      send_message(client.get(), {{"length", bytes.size()}}, "client", Deadline::never());
      send_all(client.get(), as_bytes(bytes), "client", Deadline::never());
      ASSERT_TRUE(receive_message(client.get(), message, "client", Deadline::never()));
      if (message == true) left = {left.offset_bytes + bytes.size(), left.length_bytes - bytes.size()};
    }
  }

  void expect_right(ByteRange range, const repo::TransferLimit& limit = {}) {
    std::string got;
    sources.read(
        blob.stub, range, [&](ByteView bytes) { got += as_text(bytes); }, limit);
    EXPECT_TRUE(got == blob.bytes.substr(range.offset_bytes, range.length_bytes));
  }

  static std::string honest(std::string right) { return right; }
  static std::string forging(std::string right) {
    right.back() ^= 1;
    return right;
  }

  Summed blob{2 * kStripeBytes + 3 * kChunkBytes + 100};
  const ByteRange all{0, blob.bytes.size()};
  std::optional<std::string> mirrored;  // what a mirror of the origin holds
  Scratch state;
  PeerSources sources{state.path(), *this};
  UniqueFd listener;
  std::jthread broker;
};

TEST_F(Peers, AnyRangeComesFromThemAlone) {
  serve({honest});
  for (const ByteRange range : {all, {5, 10}, {kStripeBytes - 1, 2}, {all.length_bytes - 40'000, 39'999}})
    expect_right(range);
  EXPECT_EQ(sources.origin_bytes(), 0);
}

TEST_F(Peers, WrongCutAndMisplacedBytesAreRefusedAndTheOriginIsAsked) {
  serve({forging, [](const std::string& right) { return right.substr(0, right.size() - 1); },
         [this](const std::string& right) { return blob.bytes.substr(kChunkBytes, right.size()); }});
  expect_right(all);
  EXPECT_EQ(sources.peer_bytes(), 0);
  EXPECT_EQ(sources.origin_bytes(), all.length_bytes);
}

TEST_F(Peers, TheNextGoesOnWhereTheLastRightOneEnded) {
  serve({[](const std::string& right) { return right.substr(0, kChunkBytes); }, forging, honest});
  expect_right(all);
  EXPECT_EQ(sources.peer_bytes(), all.length_bytes);
}

TEST_F(Peers, ABlobWithNoSumsOrOfAnotherRepositoryComesFromTheOrigin) {
  serve({honest});
  blob.stub.sources = {{"elsewhere"}};
  expect_right(all);
  blob.stub.sources = {{"here"}};
  blob.stub.tail.reset();
  expect_right(all);
  EXPECT_EQ(sources.peer_bytes(), 0);
}

TEST_F(Peers, NoByteOfTheOriginIsUsedBeforeItIsChecked) {
  const std::string right = blob.bytes;
  for (const size_t at : {size_t{0}, kStripeBytes + 5, right.size() - 1}) {
    blob.bytes = right;
    blob.bytes[at] ^= 1;
    PeerSources fresh(state.path(), *this);
    std::string got;
    expect_error(ErrorCode::kDamaged, "fails its checksum",
                 [&] { fresh.read(blob.stub, all, [&](ByteView bytes) { got += as_text(bytes); }, {}); });
    EXPECT_TRUE(right.starts_with(got)) << at;
  }
}

TEST_F(Peers, AMirrorIsPassedByIfItIsWrongOrNothingCouldCheckIt) {
  mirrored = blob.bytes;
  (*mirrored)[kStripeBytes] ^= 1;
  expect_right(all);
  blob.stub.tail.reset();
  blob.stub.trusts_origin = true;
  expect_right(all);
}

TEST_F(Peers, ACachedChunkThatNobodyCheckedIsCheckedFirst) {
  make_directories(cache::blocks_folder(state.path()));
  const cache::ChunkFile file(
      open_file(cache::blocks_folder(state.path()) / blob.stub.cache_name(), O_RDWR | O_CREAT),
      blob.bytes.size());
  std::string chunk = forging(blob.bytes.substr(0, kChunkBytes));
  file.write(0, as_bytes(chunk));
  EXPECT_TRUE(file.read(0, 0, as_mutable_bytes(chunk)));
  EXPECT_FALSE(file.read(0, 0, as_mutable_bytes(chunk), blob.stub.trust()));
  expect_right(all);
}

TEST_F(Peers, ASilentBrokerLeavesTheOriginItsTime) {
  listen();
  const repo::TransferLimit limit{Deadline::after(std::chrono::seconds(2))};
  expect_right({0, kChunkBytes}, limit);
  EXPECT_FALSE(limit.deadline.passed());
}

TEST(PeerRead, RefusesRangesOutsideTheBlobOrAcrossChunks) {
  const auto decode = [](ByteRange range, uint64_t size_bytes = 8 * kMiB + 1) {
    Json(PeerRead{.blob_size_bytes = size_bytes, .range = range}).get<PeerRead>();
  };
  decode({8 * kMiB, 1});
  for (const ByteRange range : {ByteRange{0, 0},
                                {1, kChunkBytes},
                                {0, 1},
                                {8 * kMiB, kChunkBytes},
                                {0, 5 * kMiB},
                                {-kChunkBytes, 2 * kChunkBytes}})
    expect_error(ErrorCode::kUsage, "whole chunks", [&] { decode(range); });
  expect_error(ErrorCode::kUsage, "whole chunks", [&] { decode({0, kChunkBytes}, UINT64_MAX); });
}

TEST(Lender, GivesNothingOfAnotherRepositoryAndBelievesNoSize) {
  const Scratch scratch;
  const store::Store store = store::Store::open(scratch / "state");
  const repo::Location ours{.kind = repo::Location::Kind::kFolder, .path = scratch / "ours"};
  const std::string bytes = noise(2 * kChunkBytes, 2);
  cache::Stub stub = stub_for(bytes);
  stub.server = server_of(ours);
  make_directories(scratch / "ours/objects");
  make_directories(cache::blocks_folder(store.root()));
  const cache::ChunkFile file(
      open_file(cache::blocks_folder(store.root()) / stub.cache_name(), O_RDWR | O_CREAT), bytes.size());
  file.write(0, as_bytes(bytes).first(kChunkBytes));

  Lender lender(store, ours, {});
  const PeerRead read{stub.layer, stub.blob, bytes.size(), {0, bytes.size()}};
  EXPECT_TRUE(lender.cached(read) == bytes.substr(0, kChunkBytes));
  expect_error(ErrorCode::kNotFound, "no such blob", [&] { lender.fetched(read); });
  write_file_atomically(scratch / "ours/objects" / stub.blob.hex(), bytes + "more");
  expect_error(ErrorCode::kUsage, "the blob has 65540 bytes", [&] { lender.fetched(read); });
  write_file_atomically(store.layer_path(stub.layer), stub.encode());
  expect_error(ErrorCode::kNotFound, "from the cluster's repository", [&] { (void)lender.cached(read); });
}

}  // namespace
}  // namespace aenv::lazy
