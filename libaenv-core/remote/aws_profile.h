#pragma once

#include <string>

#include "base/environment.h"

namespace aenv::remote {

// What the AWS tools would use: the environment, then the chosen profile in ~/.aws/credentials and
// ~/.aws/config.
struct AwsProfile {
  std::string key_id;  // empty: requests go unsigned
  std::string secret_key;
  std::string session_token;
  std::string key_origin;  // for messages
  std::string region;
  std::string endpoint;   // empty for AWS itself
  std::string ca_bundle;  // a file of further authorities, or empty

  static AwsProfile load(const Environment& environment = {});
};

}  // namespace aenv::remote
