#pragma once

#include <thread>

#include "base/progress.h"
#include "cluster/etcd.h"

namespace aenv::cluster {

// Watches the keys under a prefix, on a thread of its own, and reports them to a Follower. While etcd is
// unreachable nothing is reported, so the follower keeps what it last knew.
class Mirror {
 public:
  struct Follower {
    // `replace` is called with all the keys at the start, and again after each broken watch.
    std::function<void(std::vector<KeyValue>)> replace;
    std::function<void(const KeyValue&)> change;
  };

  Mirror(Etcd& etcd, std::string prefix, Follower follower, Progress& log);

  // Whether the follower has ever received all the keys.
  [[nodiscard]] bool is_filled() const { return filled_; }
  // Whether the follower has all the keys, and has missed no change as far as we know.
  [[nodiscard]] bool is_current() const { return current_; }

 private:
  void run(const std::stop_token& stop);

  Etcd& etcd_;
  const std::string prefix_;
  const Follower follower_;
  Progress& log_;
  std::atomic<bool> filled_ = false;
  std::atomic<bool> current_ = false;
  std::jthread thread_;
};

}  // namespace aenv::cluster
