#pragma once

#include <future>
#include <thread>

#include "base/progress.h"
#include "cluster/directory.h"
#include "image/lazy/client_threads.h"
#include "image/lazy/lender.h"
#include "storage/store/settings.h"

namespace aenv::cluster {

// Peers POST a lazy::PeerRead to these paths. The node answers with Lender::cached or Lender::fetched,
// respectively.
constexpr const char* kCachedBlocksPath = "/cluster/blocks/cached";
constexpr const char* kFetchedBlocksPath = "/cluster/blocks/fetched";

// A node's part in sharing the blocks of the cluster's repository. While this object exists, it is the broker
// that image/lazy/peer_link.h describes. Thread-safe.
class Peers {
 public:
  Peers(const store::Store& store, const store::Settings& settings, const repo::Location& repository,
        MemberDirectory& directory, Progress& log);
  ~Peers();

  [[nodiscard]] lazy::Lender& lender() { return lender_; }

 private:
  // The role in which a peer is asked, or backed off. A stripe is a range of lazy::kStripeBytes in a blob,
  // and its home is the one node that fetches it from the repository for all other nodes. A home that times
  // out may only be waiting for the repository, so it is still asked for the blocks that it has cached.
  enum class Role { kAny, kHome };
  struct Query {
    std::shared_ptr<const Member> peer;
    const char* path;
    Milliseconds timeout;
    Role role;
  };
  struct Backoff {
    Clock::duration length{};
    Deadline end = Deadline::after({});
  };

  void accept(const std::stop_token& stop);
  void serve(int socket);
  std::vector<Query> queries_for(const lazy::PeerRead& read);
  // Returns the bytes, or an empty string if the peer lacks them or has failed.
  std::string ask(const Query& query, const lazy::PeerRead& read);
  std::shared_ptr<const Members> members();
  bool is_backed_off(const NodeName& peer, Role role);
  void back_off(const NodeName& peer, Role role, std::string_view reason);

  MemberDirectory& directory_;
  Progress& log_;
  const Milliseconds timeout_;
  const Path socket_path_;
  lazy::Lender lender_;

  // Guards the three members below, so that concurrent reads share one call to etcd.
  std::mutex members_mutex_;
  std::shared_ptr<const Members> members_ = std::make_shared<const Members>();
  std::future<std::shared_ptr<const Members>> next_members_;
  Deadline members_due_ = Deadline::after({});

  // Guards the map, so that a peer which fails several reads at once has its backoff doubled only once.
  std::mutex backoffs_mutex_;
  std::map<std::pair<NodeName, Role>, Backoff> backoffs_;

  UniqueFd listener_;
  lazy::ClientThreads clients_{[this](int socket) { serve(socket); }, {}, log_};
  std::jthread acceptor_;
};

}  // namespace aenv::cluster
