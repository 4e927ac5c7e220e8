#include "cluster/mirror.h"

#include "cluster/background.h"

namespace aenv::cluster {

Mirror::Mirror(Etcd& etcd, std::string prefix, Follower follower, Progress& log)
    : etcd_(etcd),
      prefix_(std::move(prefix)),
      follower_(std::move(follower)),
      log_(log),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Mirror::run(const std::stop_token& stop) {
  constexpr Milliseconds kRetryInterval{300};
  RepeatedWarning warning(log_);
  do {
    try {
      KeyRange listing = etcd_.list(prefix_);
      follower_.replace(std::exchange(listing.pairs, {}));
      current_ = true;
      filled_ = true;
      warning.clear();
      etcd_.watch(prefix_, listing.revision, stop, follower_.change);
    } catch (const std::exception& error) {
      current_ = false;
      if (!stop.stop_requested()) warning.report("following " + prefix_, error);
    }
  } while (sleep_unless_stopped(stop, kRetryInterval));
}

}  // namespace aenv::cluster
