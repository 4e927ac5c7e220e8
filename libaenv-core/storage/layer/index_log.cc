#include "storage/layer/index_log.h"

#include "base/error.h"
#include "base/process.h"

namespace aenv::layer {
namespace {

// aenv's own state (the synced count, the sealed flag and the boot ID) fills one unused sector of the header,
// so that it is written whole or not at all.
constexpr uint64_t kLogStateAt = 512;
constexpr std::string_view kStateMagic = "aenvlog1";
constexpr size_t kSyncedCountAt = 8;
constexpr size_t kSealedAt = 16;
constexpr size_t kBootIdAt = 24;
constexpr size_t kBootIdBytes = 36;

// The file grows a page at a time, so that most syncs have no new size to record.
constexpr uint64_t kEntriesPerPage = kPageBytes / kEntryBytes;
constexpr uint64_t kEntriesPerRead = 16384;

const std::string& boot_id() {
  static const std::string id =
      (ProcessId::self().boot_id + std::string(kBootIdBytes, ' ')).substr(0, kBootIdBytes);
  return id;
}

uint64_t offset_of(uint64_t entry) { return kHeaderBytes + entry * kEntryBytes; }

// The temporary file of `replace`. Its name is fixed, so that crashes leave at most one behind.
Path draft_of(const Path& log) { return log.parent_path() / ("." + log.filename().native() + ".new"); }

void store_state(std::byte* state, uint64_t synced_count, bool sealed) {
  std::memcpy(state, kStateMagic.data(), kStateMagic.size());
  store_le(state + kSyncedCountAt, synced_count);
  state[kSealedAt] = sealed ? std::byte{1} : std::byte{0};
  std::memcpy(state + kBootIdAt, boot_id().data(), kBootIdBytes);
}

}  // namespace

IndexLog::IndexLog(UniqueFd fd, std::string name, Header header)
    : fd_(std::move(fd)), name_(std::move(name)), header_(std::move(header)) {}

IndexLog IndexLog::create(const Path& path, const Header& header) {
  IndexLog log(open_file(path, O_RDWR | O_CREAT | O_EXCL), path, header);
  log.header_.flags = Header::kIsHeader;
  log.header_.index_offset_bytes = kHeaderBytes;
  HeaderBlock block = encode_header(log.header_);
  store_state(&block[kLogStateAt], 0, false);
  pwrite_all(log.fd_.get(), block, 0, log.name_);
  return log;
}

std::optional<IndexLog> IndexLog::open(const Path& path, int flags) {
  UniqueFd fd = open_if_exists(path, flags);
  HeaderBlock block;
  if (!fd || read_up_to(fd.get(), block, path.native()) < block.size() || all_zero(block))
    return std::nullopt;
  const std::optional<Header> header = decode_header(block);
  if (!header || !header->has(Header::kIsHeader) || header->has(Header::kIsData) ||
      header->has(Header::kIsSealed) || header->index_offset_bytes != kHeaderBytes) {
    fail(ErrorCode::kDamaged, "{}: not the index file of an upper", path.native());
  }
  IndexLog log(std::move(fd), path, *header);
  log.capacity_ = (size_of(log.fd_.get(), log.name_) - kHeaderBytes) / kEntryBytes;
  // An index that another program wrote has no state, and all of its entries are trusted.
  if (const ByteView state = ByteView(block).subspan(kLogStateAt); as_text(state).starts_with(kStateMagic)) {
    log.synced_count_ = load_le<uint64_t>(&state[kSyncedCountAt]);
    log.sealed_ = state[kSealedAt] != std::byte{0};
    log.from_this_boot_ = as_text(state.subspan(kBootIdAt, kBootIdBytes)) == boot_id();
  }
  return log;
}

ExtentMap IndexLog::replay(Sector data_end) {
  const uint64_t count = from_this_boot_ ? capacity_ : std::min(capacity_, synced_count_);
  ExtentMap extents;
  std::vector<std::byte> bytes;
  for (uint64_t first = 0; first < count; first += kEntriesPerRead) {
    bytes.resize(std::min(kEntriesPerRead, count - first) * kEntryBytes);
    pread_exact(fd_.get(), bytes, offset_of(first), name_);
    for (uint64_t i = 0; i < bytes.size() / kEntryBytes; ++i) {
      const std::optional<Extent> extent = decode_entry(&bytes[i * kEntryBytes]);
      if (!extent) continue;
      if (!lies_in_data(*extent, data_end)) {
        fail(ErrorCode::kDamaged, "{}: entry {} (disk offset {}) points outside the data file", name_,
             first + i, extent->offset.bytes());
      }
      extents.insert(*extent);
      entry_count_ = first + i + 1;
    }
  }
  return extents;
}

void IndexLog::adopt() {
  ::unlink(draft_of(name_).c_str());
  if (::ftruncate(fd_.get(), static_cast<off_t>(offset_of(entry_count_))) != 0) fail_errno("{}", name_);
  capacity_ = entry_count_;
  if (from_this_boot_) return;
  synced_count_ = entry_count_;
  sealed_ = false;
  write_state();
  // The lowered count must be on the disk before any new entries are.
  sync();
  from_this_boot_ = true;
}

void IndexLog::append(const Extent& extent) {
  encoded_.clear();
  encode_extent(extent, encoded_);
  const uint64_t count = entry_count_ + encoded_.size() / kEntryBytes;
  const uint64_t capacity = std::max(capacity_, round_up(count, kEntriesPerPage));
  if (capacity > capacity_) {
    // Grow the file before writing the entries, so that a full disk cannot leave some of them written.
    std::vector<std::byte> padding;
    for (uint64_t i = capacity_; i < capacity; ++i) encode_padding(padding);
    pwrite_all(fd_.get(), padding, offset_of(capacity_), name_);
    capacity_ = capacity;
  }
  pwrite_all(fd_.get(), encoded_, offset_of(entry_count_), name_);
  entry_count_ = count;
}

void IndexLog::replace(std::span<const Extent> extents) {
  const Path draft = draft_of(name_);
  ::unlink(draft.c_str());
  ScopeExit undo([&] { ::unlink(draft.c_str()); });
  IndexLog log = create(draft, header_);
  std::vector<std::byte> entries;
  for (const Extent& extent : extents) encode_extent(extent, entries);
  pwrite_all(log.fd_.get(), entries, offset_of(0), log.name_);
  log.entry_count_ = log.capacity_ = entries.size() / kEntryBytes;
  log.mark_synced(log.entry_count_);
  log.sync();
  rename_path(draft, name_);
  undo.dismiss();
  log.name_ = name_;
  *this = std::move(log);
}

void IndexLog::mark_synced(uint64_t count) {
  synced_count_ = count;
  write_state();
}

void IndexLog::mark_sealed() {
  sealed_ = true;
  write_state();
}

void IndexLog::set_virtual_size(uint64_t size_bytes) {
  header_.virtual_size_bytes = size_bytes;
  const HeaderBlock block = encode_header(header_);
  pwrite_all(fd_.get(), ByteView(block).first(kLogStateAt), 0, name_);
}

void IndexLog::write_state() {
  std::array<std::byte, kSectorBytes> state{};
  store_state(state.data(), synced_count_, sealed_);
  pwrite_all(fd_.get(), state, kLogStateAt, name_);
}

void IndexLog::sync() const {
  if (::fdatasync(fd_.get()) != 0) fail_errno("syncing {}", name_);
}

}  // namespace aenv::layer
