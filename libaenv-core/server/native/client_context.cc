#include "server/native/client_context.h"

#include "base/rpc.h"
#include "client/build_wire.h"

namespace aenv::server {
namespace {

constexpr std::string_view kPeer = "the client";
constexpr uint64_t kMaxContentBytes = 32 * kGiB;
constexpr uint64_t kMaxListedBytes = 512 * kMiB;
constexpr uint64_t kMaxPieceBytes = kMiB;
constexpr uint64_t kBatchBytes = 8 * kMiB;
constexpr size_t kBatchFiles = 1000;

}  // namespace

void BuildClient::tell(const Json& message) {
  const std::lock_guard lock(mutex_);
  // Its output may be going to a pager.
  send_message(socket_, message, kPeer, Deadline::never());
}

Json BuildClient::receive() {
  Json message;
  if (!receive_message(socket_, message, kPeer, Deadline::after(patience_)))
    fail(ErrorKind::kFailed, "the client has gone");
  return message;
}

void BuildClient::receive_bytes(MutableBytes buffer) {
  if (read_up_to(socket_, buffer, kPeer, Deadline::after(patience_)) < buffer.size())
    fail(ErrorKind::kFailed, "the client has gone");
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
  if (!root_.is_folder() || !root_.path.empty()) fail(ErrorKind::kDamaged, "the context is not a folder");
}

const ClientContext::Listing& ClientContext::listing_of(const build::TreeEntry& folder) {
  if (const auto known = listings_.find(folder.path); known != listings_.end()) return known->second;
  client_.tell({{"list", encode_bytes(folder.path)}});
  const Json answer = client_.receive();
  client::throw_if_failure(answer);
  Listing listing;
  for (const Json& entry : answer.at("nodes")) {
    build::TreeEntry node = client::decode_node(entry, folder.path);
    if (node.path == folder.path) fail(ErrorKind::kDamaged, "the context has an entry without a name");
    listed_bytes_ += sizeof node + 2 * node.path.size() + node.link_target.size();
    if (listed_bytes_ > kMaxListedBytes)
      fail(ErrorKind::kUsage, "the context has too many files; leave some out with .dockerignore");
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

std::optional<build::TreeEntry> ClientContext::child(const build::TreeEntry& folder, const std::string& name) {
  const Listing& listing = listing_of(folder);
  const auto found = listing.find(name);
  return found == listing.end() ? std::nullopt : std::optional(found->second);
}

std::string ClientContext::explain_absence(const std::string& path) const {
  client_.tell({{"absent", encode_bytes(path)}});
  return client::bytes_in(client_.receive().at("text"));
}

void ClientContext::announce(const build::TreeEntry& file) {
  if (S_ISREG(file.mode) && contents_.emplace(file.path, Content{file.size_bytes, announced_.size()}).second)
    announced_.push_back(file.path);
}

void ClientContext::receive(Content& content) {
  content.offset_bytes = scratch_bytes_;
  std::vector<std::byte> piece;
  for (uint64_t left = content.size_bytes;; left -= piece.size()) {
    const Json message = client_.receive();
    if (message.contains("failure")) content.failure = message;
    piece.resize(client::number_field(message, "size", 0, std::min(left, kMaxPieceBytes)).value_or(0));
    if (piece.empty() && left > 0 && content.failure.is_null())
      fail(ErrorKind::kDamaged, "the client sent less of a file than it announced");
    if (piece.empty()) return;
    client_.receive_bytes(piece);
    pwrite_all(scratch_.get(), piece, scratch_bytes_, "the copy of the context");
    scratch_bytes_ += piece.size();
  }
}

void ClientContext::fetch_from(size_t position) {
  Json paths = Json::array();
  std::vector<Content*> batch;
  uint64_t total_bytes = 0;
  for (; position < announced_.size() && batch.size() < kBatchFiles; ++position) {
    Content& content = contents_.at(announced_[position]);
    if (content.offset_bytes ||
        (!batch.empty() && (total_bytes > kBatchBytes || content.size_bytes > kBatchBytes - total_bytes)))
      break;
    total_bytes += content.size_bytes;
    batch.push_back(&content);
    paths.push_back(encode_bytes(announced_[position]));
  }
  if (total_bytes > kMaxContentBytes - scratch_bytes_)
    fail(ErrorKind::kUsage, "a build on a server can take at most 32 GiB from its context");
  reserve_.check(DiskSpace::of(scratch_.get()), total_bytes);
  client_.tell({{"read", std::move(paths)}});
  for (Content* content : batch) receive(*content);
}

image::StreamPtr ClientContext::open(const build::TreeEntry& file) {
  announce(file);
  const Content& content = contents_.at(file.path);
  if (!content.offset_bytes) fetch_from(content.position);
  client::throw_if_failure(content.failure);
  return image::read_range(scratch_.get(), content.offset_bytes.value(), content.size_bytes, file.path);
}

}  // namespace aenv::server
