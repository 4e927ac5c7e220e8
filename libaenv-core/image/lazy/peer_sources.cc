#include "image/lazy/peer_sources.h"

#include <sys/socket.h>

#include "base/codec.h"
#include "base/error.h"
#include "base/rpc.h"
#include "base/socket.h"

namespace aenv::lazy {
namespace {

using cache::kChunkBytes;
using repo::ByteRange;

constexpr std::string_view kBroker = "aenv-api";
constexpr std::chrono::seconds kBrokerTimeout{2};
constexpr std::chrono::seconds kSkipSilentBrokerFor{10};
constexpr std::chrono::minutes kSumsKeptFor{5};

ByteRange tail_of(const cache::Stub& stub) {
  const uint64_t offset_bytes = ChunkSums::tail_offset_bytes(stub.blob_size_bytes);
  return {offset_bytes, stub.blob_size_bytes - offset_bytes};
}

// The deadline for asking peers. It leaves half of the remaining time for the origin.
Deadline share_of(const repo::TransferLimit& limit) {
  return Deadline::after((limit.deadline.time() - Clock::now()) / 2);
}

// One connection to the broker.
class BrokerConnection {
 public:
  BrokerConnection(UniqueFd socket, const repo::TransferLimit& limit)
      : socket_(std::move(socket)),
        limit_(share_of(limit)),
        on_stop_(limit.stop, [this] { ::shutdown(socket_.get(), SHUT_RDWR); }) {}

  // Sends a PeerRead, or whether the last bytes were correct, and returns the next bytes that a peer gave.
  // The result is empty if there are no more bytes.
  std::string next(const Document& message, uint64_t max_bytes) try {
    Deadline next_message_due = Deadline::after(kBrokerTimeout);
    const ScopeExit note_silence([&] { silent_ = next_message_due.passed(); });
    send_document(socket_.get(), message, kBroker, next_message_due);
    while (max_bytes > 0) {
      const auto received = receive_document(socket_.get(), kBroker, std::min(next_message_due, limit_));
      if (!received) break;
      const auto news = received->as<BrokerMessage>(kBroker);
      next_message_due = Deadline::after(news.within.value_or(Milliseconds(0)) + kBrokerTimeout);
      std::string bytes(std::min(news.length_bytes.value_or(0), max_bytes), '\0');
      if (bytes.empty()) continue;
      if (read_up_to(socket_.get(), as_mutable_bytes(bytes), kBroker, next_message_due) == bytes.size())
        return bytes;
    }
    return {};
  } catch (const std::exception&) {
    return {};  // the caller falls back to the origin
  }

  // Whether the broker failed to send a message within the time that it had announced.
  [[nodiscard]] bool fell_silent() const { return silent_; }

 private:
  const UniqueFd socket_;
  const Deadline limit_;
  const std::stop_callback<std::function<void()>> on_stop_;
  bool silent_ = false;
};

}  // namespace

std::optional<Path> PeerSources::broker_of(const cache::Stub& stub) const {
  if (!stub.tail || Clock::now() < broker_skipped_until_.load()) return std::nullopt;
  for (const cache::BlobSource& source : stub.sources) {
    if (Path socket = broker_socket(state_directory_, source.location); path_exists(socket)) return socket;
  }
  return std::nullopt;
}

void PeerSources::ask_peers(const cache::Stub& stub, ByteRange range, bool whole, const Consumer& take,
                            const repo::TransferLimit& limit) {
  const std::optional<Path> broker = broker_of(stub);
  UniqueFd socket;
  try {
    if (broker) socket = try_connect_unix(*broker);
  } catch (const Error&) {
    // Carry on as if there were no broker.
  }
  if (!socket) return;
  BrokerConnection connection(std::move(socket), limit);
  uint64_t left_bytes = range.length_bytes;
  std::string bytes = connection.next(
      Document::of(PeerRead{stub.layer, stub.blob, stub.blob_size_bytes, range, whole}), left_bytes);
  while (!bytes.empty()) {
    const bool right = take(as_bytes(bytes));
    if (right) {
      peer_bytes_ += bytes.size();
      left_bytes -= bytes.size();
    }
    bytes = connection.next(Document::of(right), left_bytes);
  }
  if (connection.fell_silent()) broker_skipped_until_ = Clock::now() + kSkipSilentBrokerFor;
}

void PeerSources::read_from_origin(const cache::Stub& stub, ByteRange range, const repo::Sink& sink,
                                   const repo::TransferLimit& limit) {
  const repo::Sink counting = [&](ByteView bytes) {
    origin_bytes_ += bytes.size();
    sink(bytes);
  };
  stub.trusts_origin ? origin_.read_without_mirrors(stub, range, counting, limit)
                     : origin_.read(stub, range, counting, limit);
}

// Reads the range from the origin, and passes it to `take` in pieces of this size. If a piece is wrong, this
// asks once more from that piece on, and bypasses any mirror.
void PeerSources::ask_origin(const cache::Stub& stub, ByteRange range, uint64_t piece_bytes,
                             const Consumer& take, const repo::TransferLimit& limit) {
  for (const auto read : {&BlobSources::read, &BlobSources::read_without_mirrors}) {
    std::string piece;
    bool wrong = false;
    const repo::Sink sink = [&](ByteView bytes) {
      origin_bytes_ += bytes.size();
      while (!bytes.empty() && !wrong) {
        const size_t count = std::min<uint64_t>(bytes.size(), piece_bytes - piece.size());
        piece += as_text(bytes.first(count));
        bytes = bytes.subspan(count);
        if (piece.size() < piece_bytes) continue;
        wrong = !take(as_bytes(piece));
        if (!wrong) range = {range.offset_bytes + piece_bytes, range.length_bytes - piece_bytes};
        piece.clear();
      }
    };
    (origin_.*read)(stub, range, sink, limit);
    if (range.length_bytes == 0) return;
    if (!wrong) fail(ErrorCode::kRetry, "{} sent too few bytes", describe_source(stub));
  }
  fail(ErrorCode::kDamaged, "{}: the part of blob {} at offset {} fails its checksum", describe_source(stub),
       stub.blob.short_hex(), range.offset_bytes);
}

ChunkSums PeerSources::load_sums(const cache::Stub& stub, const repo::TransferLimit& limit) {
  const ByteRange tail = tail_of(stub);
  std::optional<ChunkSums> sums;
  const Consumer take = [&](ByteView bytes) {
    sums = ChunkSums::from_tail(std::string(as_text(bytes)), stub.blob_size_bytes, stub.tail.value());
    return sums.has_value();
  };
  take(as_bytes(cache::read_cached(state_directory_, stub, tail.offset_bytes, tail.length_bytes)));
  if (!sums && tail.length_bytes <= kMaxPeerReadBytes) ask_peers(stub, tail, true, take, limit);
  if (!sums) ask_origin(stub, tail, tail.length_bytes, take, limit);
  return std::move(sums).value();
}

std::shared_ptr<const ChunkSums> PeerSources::sums_of(const cache::Stub& stub,
                                                      const repo::TransferLimit& limit) {
  std::shared_ptr<KnownSums> known;
  {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<KnownSums>& slot = sums_[{stub.tail.value(), stub.blob_size_bytes}];
    if (!slot) slot = std::make_shared<KnownSums>();
    known = slot;
    known->forget_at = Deadline::after(kSumsKeptFor);
    std::erase_if(sums_, [](const auto& item) { return item.second->forget_at.passed(); });
  }
  const std::scoped_lock lock(known->mutex);
  if (!known->sums) known->sums = load_sums(stub, limit);
  return {known, &*known->sums};
}

void PeerSources::read(const cache::Stub& stub, ByteRange range, const repo::Sink& sink,
                       const repo::TransferLimit& limit) {
  if (!stub.tail) return read_from_origin(stub, range, sink, limit);
  const std::shared_ptr<const ChunkSums> sums = sums_of(stub, limit);
  const bool striped = is_striped(stub);
  const uint64_t tail_at = tail_of(stub).offset_bytes;
  uint64_t at = range.offset_bytes;
  while (at < std::min(range.end_bytes(), tail_at)) {
    const uint64_t end =
        std::min({range.end_bytes(), tail_at, striped ? round_up(at + 1, kStripeBytes) : tail_at});
    const Consumer take = [&](ByteView chunks) {
      if (!sums->match(at / kChunkBytes, chunks)) return false;
      chunks = chunks.subspan(at % kChunkBytes);
      chunks = chunks.first(std::min<uint64_t>(chunks.size(), end - at));
      sink(chunks);
      at += chunks.size();
      return true;
    };
    const auto rest = [&] {
      const uint64_t from = at - at % kChunkBytes;
      return ByteRange{from, round_up(end, kChunkBytes) - from};
    };
    // The cache may hold chunks that nobody has checked yet, such as those that were fetched for a peer.
    const std::string cached =
        cache::read_cached(state_directory_, stub, rest().offset_bytes, rest().length_bytes);
    if (!cached.empty()) take(as_bytes(cached));
    if (at < end) ask_peers(stub, rest(), false, take, limit);
    if (at < end) ask_origin(stub, rest(), kChunkBytes, take, limit);
  }
  if (at < range.end_bytes()) sink(sums->tail().subspan(at - tail_at, range.end_bytes() - at));
}

}  // namespace aenv::lazy
