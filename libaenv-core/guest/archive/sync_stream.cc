#include "guest/archive/sync_stream.h"

#include <array>
#include <set>

#include "guest/archive/listed_file.h"

namespace aenv::guest {
namespace {

constexpr size_t kPieceHeaderBytes = 12;
constexpr size_t kMaxPieceBytes = 128 * kKiB;
constexpr uint64_t kFileIsWhole = 0;
constexpr uint64_t kFileIsDropped = 1;

void store_piece_header(std::byte* at, uint64_t offset_bytes, size_t size_bytes) {
  store_le(at, offset_bytes);
  store_le(at + sizeof offset_bytes, static_cast<uint32_t>(size_bytes));
}

void end_file(uint64_t how, const ByteSink& sink) {
  std::array<std::byte, kPieceHeaderBytes> header{};
  store_piece_header(header.data(), how, 0);
  sink(header);
}

// Thrown through the Extractor, which then discards what it has written of the file.
struct DroppedFile : std::exception {};

// A plan's entries, with their content from a descriptor.
class PlannedEntries final : public EntryStream {
 public:
  explicit PlannedEntries(int input) : input_(input), buffer_(2 * kMaxPieceBytes) {
    const auto size_bytes = load_le<uint64_t>(take(sizeof(uint64_t)).data());
    std::string packed;
    while (packed.size() < size_bytes)
      packed += as_text(take(std::min<uint64_t>(size_bytes - packed.size(), kMaxPieceBytes)));
    plan_ = unpack_plan(packed);
  }

  [[nodiscard]] const SyncPlan& plan() const { return plan_; }

  std::optional<TarHeader> next_header() override {
    if (next_ == plan_.entries.size()) return std::nullopt;
    const ListedEntry& entry = plan_.entries[next_++];
    position_bytes_ = 0;
    size_bytes_ = entry.has_content() ? entry.status.size_bytes : 0;
    return TarHeader{.name = entry.path,
                     .hard_link = entry.first_name.empty() ? std::nullopt : std::optional(entry.first_name),
                     .link_target = entry.link_target,
                     .mode = entry.status.mode,
                     .modified = entry.status.modified(),
                     .size_bytes = size_bytes_};
  }

  std::optional<Piece> next_piece() override {
    const ByteView header = take(kPieceHeaderBytes);
    const auto offset = load_le<uint64_t>(header.data());
    const auto size = load_le<uint32_t>(header.data() + sizeof offset);
    if (size == 0 && offset == kFileIsWhole) return std::nullopt;
    if (size == 0) throw DroppedFile();
    if (size > kMaxPieceBytes || offset < position_bytes_ || offset > size_bytes_ ||
        size > size_bytes_ - offset)
      fail(ErrorCode::kDamaged, "the copy has a file whose pieces overlap or lie beyond its end");
    position_bytes_ = offset + size;
    return Piece{offset, take(size)};
  }

 private:
  // The result is valid until the next call.
  ByteView take(size_t count) {
    if (end_ - start_ < count) {
      std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
      end_ -= std::exchange(start_, 0);
    }
    while (end_ - start_ < count) {
      const size_t got = read_some(input_, MutableBytes(buffer_).subspan(end_), "the copy");
      if (got == 0) fail(ErrorCode::kDisconnected, "the copy was cut short");
      end_ += got;
    }
    return ByteView(buffer_).subspan(std::exchange(start_, start_ + count), count);
  }

  const int input_;
  std::vector<std::byte> buffer_;  // what lies from `start_` to `end_` is read, and not yet taken
  size_t start_ = 0;
  size_t end_ = 0;
  SyncPlan plan_;
  size_t next_ = 0;
  uint64_t position_bytes_ = 0;
  uint64_t size_bytes_ = 0;
};

}  // namespace

void send_plan(const SyncPlan& plan, const ByteSink& sink) {
  const std::string packed = pack_plan(plan);
  std::array<std::byte, sizeof(uint64_t)> size{};
  store_le(size.data(), uint64_t{packed.size()});
  sink(size);
  sink(as_bytes(packed));
}

void send_content(const Path& top, const ListedEntry& entry, const ByteSink& sink) {
  std::vector<std::byte> buffer(kPieceHeaderBytes +
                                std::min<uint64_t>(entry.status.size_bytes, kMaxPieceBytes));
  ListedFile file(top, entry);
  while (const auto piece = file.next_piece(MutableBytes(buffer).subspan(kPieceHeaderBytes))) {
    store_piece_header(buffer.data(), piece->offset_bytes, piece->bytes.size());
    sink(ByteView(buffer).first(kPieceHeaderBytes + piece->bytes.size()));
  }
  end_file(kFileIsWhole, sink);
}

void send_contents(const Path& top, const SyncPlan& plan, const ByteSink& sink) {
  std::exception_ptr first_change;
  for (const ListedEntry& entry : plan.entries) {
    try {
      if (entry.has_content()) send_content(top, entry, sink);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kRetry) throw;
      if (!first_change) first_change = std::current_exception();
      end_file(kFileIsDropped, sink);
    }
  }
  if (first_change) std::rethrow_exception(first_change);
}

void receive_sync(int input, const Path& top, ExtractOptions options) {
  auto entries = std::make_unique<PlannedEntries>(input);
  const SyncPlan& plan = entries->plan();
  const bool is_one_file =
      !plan.entries.empty() && plan.entries[0].path.empty() && !plan.entries[0].is_folder();
  Extractor extractor(std::move(entries), std::move(options));
  extractor.open_root(!is_one_file ? top : top.has_parent_path() ? top.parent_path() : ".");
  const std::string top_name = is_one_file ? top.filename() : ".";
  for (const std::string& path : plan.removals) extractor.remove(path.empty() ? top_name : path);
  std::set<std::string> dropped;
  while (const TarHeader* entry = extractor.next()) {
    try {
      const std::string first_name = entry->hard_link.value_or("");
      if (!dropped.contains(first_name))
        extractor.place(entry->name.empty() ? top_name : entry->name, first_name);
    } catch (const DroppedFile&) {
      dropped.insert(entry->name);
    }
  }
  extractor.finish();
}

}  // namespace aenv::guest
