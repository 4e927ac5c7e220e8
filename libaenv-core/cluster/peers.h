#pragma once

#include <future>
#include <thread>

#include "base/progress.h"
#include "cluster/directory.h"
#include "image/lazy/client_threads.h"
#include "image/lazy/lender.h"
#include "storage/store/settings.h"

namespace aenv::cluster {

// A POST of a lazy::PeerRead to these is answered as Lender's functions of the same names answer.
constexpr const char* kCachedBlocksPath = "/cluster/blocks/cached";
constexpr const char* kFetchedBlocksPath = "/cluster/blocks/fetched";

// A node's part in sharing the blocks of the cluster's repository. While it lives it is the broker that
// image/lazy/peer_link.h describes. Thread-safe.
class Peers {
 public:
  Peers(const store::Store& store, const store::Settings& settings, const repo::Location& repository,
        MemberDirectory& directory, Progress& log);
  ~Peers();

  [[nodiscard]] lazy::Lender& lender() { return lender_; }

 private:
  // A home that is late may only be waiting for the origin, and still has what it holds.
  enum class Role { kAny, kHome };
  struct Question {
    std::shared_ptr<const Member> peer;
    const char* path;
    Milliseconds timeout;
    Role role;
  };
  struct Rest {
    Clock::duration length{};
    Deadline end = Deadline::after({});
  };

  void accept(const std::stop_token& stop);
  void serve(int socket);
  std::vector<Question> questions_for(const lazy::PeerRead& read);
  // Empty if it has nothing to give, or has failed.
  std::string ask(const Question& question, const lazy::PeerRead& read);
  std::shared_ptr<const Members> members();
  bool is_resting(const NodeName& peer, Role role);
  void pass_over(const NodeName& peer, Role role, std::string_view reason);

  MemberDirectory& directory_;
  Progress& log_;
  const Milliseconds timeout_;
  const Path socket_path_;
  lazy::Lender lender_;

  std::mutex members_mutex_;
  std::shared_ptr<const Members> members_ = std::make_shared<const Members>();
  std::future<std::shared_ptr<const Members>> next_members_;
  Deadline members_due_ = Deadline::after({});

  std::mutex rests_mutex_;
  std::map<std::pair<NodeName, Role>, Rest> rests_;

  UniqueFd listener_;
  lazy::ClientThreads clients_{[this](int socket) { serve(socket); }, {}, log_};
  std::jthread acceptor_;
};

}  // namespace aenv::cluster
