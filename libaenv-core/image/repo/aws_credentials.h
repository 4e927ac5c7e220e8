#pragma once

#include <functional>
#include <memory>
#include <string>

#include "image/repo/aws_key_sources.h"

namespace aenv::repo {

// Keeps a key for AWS fresh. Thread-safe. Objects with the same environment and profiles share their key, so
// a server that opens a bucket for every request does not fetch a key each time.
class AwsCredentials {
 public:
  // Asks no source yet. `usual_metadata_url` is tried only after a refusal, so a public bucket is never
  // delayed.
  AwsCredentials(const AwsProfile& profile, NetworkOptions options, std::string usual_metadata_url,
                 std::function<WallTime()> clock = wall_time);

  // A key is replaced before it expires. Meanwhile other threads go on with it, as all do if that fails.
  AwsKey current(const Patience& patience);
  // Looks again, in the files too, unless another thread has done so since `refused` was handed out. The
  // result may be the same key.
  AwsKey replace(const AwsKey& refused, const Patience& patience);

 private:
  class SharedKey;

  // With the search lock held. If a search has ended since the caller counted them, its outcome is taken.
  AwsKey renew(uint64_t searches_seen, bool was_refused, const Patience& patience);

  const NetworkOptions options_;
  const std::string usual_metadata_url_;
  const std::function<WallTime()> clock_;  // not a steady one, which stops while the host is suspended
  std::shared_ptr<SharedKey> shared_;
};

}  // namespace aenv::repo
