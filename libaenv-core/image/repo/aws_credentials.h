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
  // The constructor fetches no key. `default_metadata_url` is tried only after S3 has refused a request, so a
  // public bucket is never delayed.
  AwsCredentials(const AwsProfile& profile, NetworkOptions options, std::string default_metadata_url,
                 std::function<WallTime()> clock = wall_time);

  // Returns the key, and replaces it shortly before it expires. Other threads use the old key meanwhile, and
  // all go on with it if the renewal fails.
  AwsKey current(const TransferLimit& limit);
  // Searches for a key again after S3 has refused one, and rereads the AWS files for that. If another thread
  // has already replaced `refused`, the replacement is returned. The result may be the same key.
  AwsKey replace(const AwsKey& refused, const TransferLimit& limit);

 private:
  class SharedKey;

  // Call it with the search lock held. If another thread's search has ended since the caller read
  // `searches_seen`, this returns or throws the outcome of that search.
  AwsKey renew(uint64_t searches_seen, bool was_refused, const TransferLimit& limit);

  const NetworkOptions options_;
  const std::string default_metadata_url_;
  const std::function<WallTime()> clock_;  // not a steady clock, which stops while the host is suspended
  std::shared_ptr<SharedKey> shared_;
};

}  // namespace aenv::repo
