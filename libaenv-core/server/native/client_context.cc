#include "server/native/client_context.h"

#include <climits>

#include "base/rpc.h"

namespace aenv::server::native {
namespace {

constexpr std::string_view kPeer = "the client";
constexpr uint64_t kMaxContentBytes = 32 * kGiB;
constexpr uint64_t kMaxListedBytes = 512 * kMiB;
constexpr uint64_t kMaxPieceBytes = kMiB;
constexpr uint64_t kBatchBytes = 8 * kMiB;
constexpr size_t kBatchFiles = 1000;

// The client is not trusted. An entry must be directly in its folder, with values that a file could have.
void check_entry(const build::TreeEntry& entry, const std::string& folder) {
  const std::string name = Path(entry.path).filename();
  const auto is_valid = [](const timespec& time) {
    return time.tv_nsec >= 0 && time.tv_nsec < 1'000'000'000;
  };
  if (name.empty() || name == "." || name == ".." || name.find('\0') != std::string::npos ||
      entry.path != build::join_path(folder, name) || entry.path.size() > PATH_MAX ||
      entry.link_target.size() > PATH_MAX || entry.size_bytes > INT64_MAX || !is_valid(entry.modified) ||
      !is_valid(entry.changed))
    fail(ErrorCode::kDamaged, "the context has an entry that no file could have");
}

}  // namespace

void BuildClient::tell(const service::BuildEvent& event) {
  const std::lock_guard lock(mutex_);
  // There is no deadline, since the client's output may be going to a pager.
  send_message(socket_, service::encode_body(event).json(), kPeer, Deadline::never());
}

Document BuildClient::receive_next() {
  auto message = receive_document(socket_, kPeer, Deadline::after(stall_timeout_));
  if (!message) fail(ErrorCode::kFailed, "the client has gone");
  return *message;
}

void BuildClient::receive_bytes(MutableBytes buffer) {
  if (read_up_to(socket_, buffer, kPeer, Deadline::after(stall_timeout_)) < buffer.size())
    fail(ErrorCode::kFailed, "the client has gone");
}

bool BuildClient::has_gone(Milliseconds wait) const {
  pollfd hangup{socket_, POLLRDHUP, 0};
  return poll_until({&hangup, 1}, Deadline::after(wait));
}

ClientContext::ClientContext(BuildClient& client, build::TreeEntry root, const Path& scratch_file,
                             const DiskReserve& reserve)
    : client_(client),
      root_(std::move(root)),
      scratch_(open_file(scratch_file, O_RDWR | O_CREAT, 0600)),
      reserve_(reserve) {
  if (!root_.is_folder() || !root_.path.empty()) fail(ErrorCode::kDamaged, "the context is not a folder");
}

const ClientContext::FolderEntries& ClientContext::listing_of(const build::TreeEntry& folder) {
  if (const auto known = listings_.find(folder.path); known != listings_.end()) return known->second;
  client_.tell({.list = folder.path});
  auto answer = client_.receive<service::ContextAnswer>();
  if (answer.error) throw answer.error->to_error();
  FolderEntries listing;
  for (build::TreeEntry& node : answer.entries) {
    check_entry(node, folder.path);
    listed_bytes_ += sizeof node + 2 * node.path.size() + node.link_target.size();
    if (listed_bytes_ > kMaxListedBytes)
      fail(ErrorCode::kUsage, "the context has too many files; leave some out with .dockerignore");
    std::string name = Path(node.path).filename();
    listing[std::move(name)] = std::move(node);
  }
  return listings_[folder.path] = std::move(listing);
}

std::vector<std::string> ClientContext::names(const build::TreeEntry& folder) {
  std::vector<std::string> names;
  for (const auto& [name, node] : listing_of(folder)) names.push_back(name);
  return names;
}

std::optional<build::TreeEntry> ClientContext::child(const build::TreeEntry& folder,
                                                     const std::string& name) {
  const FolderEntries& listing = listing_of(folder);
  const auto found = listing.find(name);
  return found == listing.end() ? std::nullopt : std::optional(found->second);
}

std::string ClientContext::explain_absence(const std::string& path) const {
  client_.tell({.explain_absence = path});
  return client_.receive<service::ContextAnswer>().explanation;
}

void ClientContext::announce(const build::TreeEntry& file) {
  if (S_ISREG(file.mode) && contents_.emplace(file.path, Content{file.size_bytes, announced_.size()}).second)
    announced_.push_back(file.path);
}

void ClientContext::receive(Content& content) {
  content.offset_bytes = scratch_bytes_;
  std::vector<std::byte> piece;
  for (uint64_t left = content.size_bytes;; left -= piece.size()) {
    const auto answer = client_.receive<service::ContextAnswer>();
    content.error = answer.error;
    if (answer.piece_bytes > std::min(left, kMaxPieceBytes))
      fail(ErrorCode::kDamaged, "the client sent more of a file than it announced");
    piece.resize(answer.piece_bytes);
    if (piece.empty() && left > 0 && !content.error)
      fail(ErrorCode::kDamaged, "the client sent less of a file than it announced");
    if (piece.empty()) return;
    client_.receive_bytes(piece);
    pwrite_all(scratch_.get(), piece, scratch_bytes_, "the copy of the context");
    scratch_bytes_ += piece.size();
  }
}

void ClientContext::fetch_from(size_t position) {
  std::vector<std::string> paths;
  std::vector<Content*> batch;
  uint64_t total_bytes = 0;
  for (; position < announced_.size() && batch.size() < kBatchFiles; ++position) {
    Content& content = contents_.at(announced_[position]);
    if (content.offset_bytes ||
        (!batch.empty() && (total_bytes > kBatchBytes || content.size_bytes > kBatchBytes - total_bytes)))
      break;
    total_bytes += content.size_bytes;
    batch.push_back(&content);
    paths.push_back(announced_[position]);
  }
  if (total_bytes > kMaxContentBytes - scratch_bytes_)
    fail(ErrorCode::kUsage, "a build on a server can take at most 32 GiB from its context");
  reserve_.check(DiskSpace::of(scratch_.get()), total_bytes);
  client_.tell({.read = std::move(paths)});
  for (Content* content : batch) receive(*content);
}

image::StreamPtr ClientContext::open(const build::TreeEntry& file) {
  announce(file);
  const Content& content = contents_.at(file.path);
  if (!content.offset_bytes) fetch_from(content.position);
  if (content.error) throw content.error->to_error();
  return image::read_range(scratch_.get(), content.offset_bytes.value(), content.size_bytes, file.path);
}

}  // namespace aenv::server::native
