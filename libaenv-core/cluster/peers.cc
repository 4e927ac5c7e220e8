#include "cluster/peers.h"

#include <sys/socket.h>

#include "base/json.h"
#include "base/rpc.h"
#include "base/sha256.h"
#include "base/socket.h"
#include "base/units.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::cluster {
namespace {

constexpr std::string_view kClient = "a fetcher";
constexpr size_t kMaxHolders = 3;
// A peer that only looks in its cache does not wait for the repository, so it gets a quarter of the timeout.
constexpr int kHolderShareOfTimeout = 4;
constexpr Milliseconds kEtcdTimeout{250};
constexpr Clock::duration kMinBackoff = std::chrono::seconds(30);
constexpr Clock::duration kMaxBackoff = std::chrono::minutes(5);

Deadline soon() { return Deadline::after(cache::kFetcherTimeout); }

Milliseconds load_timeout(const store::Settings& settings) {
  return settings.find("peer-timeout").value_or(store::Setting{"4s"}).as(parse_duration);
}

// Orders the members by rendezvous hashing. Every node gets the same order for a stripe, and a member that
// joins or leaves does not change the order of the others.
Members ranked_for(const Members& members, const lazy::PeerRead& read) {
  const std::string stripe =
      fmt::format("{} {} ", read.blob.hex(), read.range.offset_bytes / lazy::kStripeBytes);
  std::map<Digest, std::shared_ptr<const Member>> by_score;
  for (const auto& member : members) by_score[sha256(stripe + member->name.text())] = member;
  Members ranked;
  for (const auto& entry : by_score) ranked.push_back(entry.second);
  return ranked;
}

}  // namespace

Peers::Peers(const store::Store& store, const store::Settings& settings, const repo::Location& repository,
             MemberDirectory& directory, Progress& log)
    : directory_(directory),
      log_(log),
      timeout_(load_timeout(settings)),
      socket_path_(lazy::broker_socket(store.root(), repository.encode())),
      lender_(store, repository, repo::NetworkOptions::load(settings)) {
  remove_tree(socket_path_);
  if (timeout_ == Milliseconds(0)) return;
  make_directories(socket_path_.parent_path(), 0700);
  listener_ = listen_unix(socket_path_);
  acceptor_ = std::jthread([this](const std::stop_token& stop) { accept(stop); });
}

Peers::~Peers() { ::unlink(socket_path_.c_str()); }

void Peers::accept(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { ::shutdown(listener_.get(), SHUT_RDWR); });
  while (wait_readable(listener_.get(), Deadline::never()) && !stop.stop_requested()) {
    clients_.forget_done();
    clients_.accept(listener_.get());
  }
  clients_.hang_up();
}

void Peers::serve(int socket) {
  Json message;
  if (!receive_message(socket, message, kClient, soon())) return;
  auto read = message.get<lazy::PeerRead>();
  for (const Query& query : queries_for(read)) {
    if (is_backed_off(query.peer->name, query.role)) continue;
    send_message(socket, {{"within_ms", query.timeout.count()}}, kClient, soon());
    const std::string bytes = ask(query, read);
    if (bytes.empty() || (read.whole && bytes.size() < read.range.length_bytes)) continue;
    send_message(socket, {{"length", bytes.size()}}, kClient, soon());
    send_all(socket, as_bytes(bytes), kClient, soon());
    if (!receive_message(socket, message, kClient, soon())) return;
    if (message != true) {
      back_off(query.peer->name, Role::kAny, "it sent wrong bytes of layer " + read.layer.short_hex());
      continue;
    }
    read.range = {read.range.offset_bytes + bytes.size(), read.range.length_bytes - bytes.size()};
    if (read.range.length_bytes == 0) return;
  }
}

// Returns whom to ask, in order: first the peers that advertise the layer, and then the stripe's home, unless
// this node is the home.
std::vector<Peers::Query> Peers::queries_for(const lazy::PeerRead& read) {
  Members usable = ranked_for(*members(), read);
  std::erase_if(usable, [&](const auto& member) { return is_backed_off(member->name, Role::kAny); });
  std::vector<Query> queries;
  for (const auto& member : usable) {
    if (member->name != directory_.self() && member->holds(mark_of(read.layer)) &&
        queries.size() < kMaxHolders)
      queries.push_back({member, kCachedBlocksPath, timeout_ / kHolderShareOfTimeout, Role::kAny});
  }
  const auto home = std::ranges::find_if(usable, [&](const auto& member) {
    return !member->load.draining && !is_backed_off(member->name, Role::kHome);
  });
  if (home != usable.end() && (*home)->name != directory_.self())
    queries.push_back({*home, kFetchedBlocksPath, timeout_, Role::kHome});
  return queries;
}

std::string Peers::ask(const Query& query, const lazy::PeerRead& read) try {
  constexpr uint64_t kMaxRefusalBytes = 4 * kKiB;
  const http::Request request{"POST", query.path, {{kCallerHeader, "member"}}, dump_json(read)};
  http::Response response =
      directory_.client_for(*query.peer)
          ->send(request, Deadline::after(query.timeout), read.range.length_bytes + kMaxRefusalBytes);
  // A prompt refusal costs little, and may be the repository's fault, so it causes no backoff.
  if (!response.ok()) return {};
  if (response.body.size() > read.range.length_bytes)
    fail(ErrorCode::kDamaged, "it sent more than was asked");
  return std::move(response.body);
} catch (const Error& error) {
  back_off(query.peer->name, error.code() == ErrorCode::kUpstreamTimeout ? query.role : Role::kAny,
           error.what());
  return {};
}

// Returns the members. The list is refreshed in the background, so that no block read waits long for etcd.
std::shared_ptr<const Members> Peers::members() {
  const std::scoped_lock lock(members_mutex_);
  if (!next_members_.valid() && members_due_.passed()) {
    next_members_ = std::async(std::launch::async, [this] { return directory_.members(); });
    members_due_ = Deadline::after(kEtcdTimeout);
  }
  if (next_members_.valid() && next_members_.wait_until(members_due_.time()) == std::future_status::ready)
    members_ = next_members_.get();
  return members_;
}

bool Peers::is_backed_off(const NodeName& peer, Role role) {
  const std::scoped_lock lock(backoffs_mutex_);
  return std::ranges::any_of(std::array{Role::kAny, role}, [&](Role barred) {
    const auto backoff = backoffs_.find({peer, barred});
    return backoff != backoffs_.end() && !backoff->second.end.passed();
  });
}

// Stops asking the peer for a while. The backoff is twice as long as the peer's last one, unless that one
// ended more than kMaxBackoff ago.
void Peers::back_off(const NodeName& peer, Role role, std::string_view reason) {
  const std::scoped_lock lock(backoffs_mutex_);
  std::erase_if(backoffs_,
                [](const auto& entry) { return Clock::now() - entry.second.end.time() > kMaxBackoff; });
  Backoff& backoff = backoffs_[{peer, role}];
  if (!backoff.end.passed()) return;
  backoff.length = std::clamp(2 * backoff.length, kMinBackoff, kMaxBackoff);
  backoff.end = Deadline::after(backoff.length);
  log_.warn(fmt::format("asking node {} for no blocks {}for {} s: {}", peer.text(),
                        role == Role::kHome ? "but its own " : "",
                        std::chrono::duration_cast<std::chrono::seconds>(backoff.length).count(), reason));
}

}  // namespace aenv::cluster
