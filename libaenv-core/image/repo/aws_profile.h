#pragma once

#include <map>
#include <string>

#include "base/environment.h"

namespace aenv::repo {

// What the AWS tools would use: the environment, then the chosen profile in ~/.aws/credentials and
// ~/.aws/config.
struct AwsProfile {
  // The sections by title. A key that is indented below another, as a service's keys are, is stored as
  // "OUTER.KEY".
  using Sections = std::map<std::string, std::map<std::string, std::string>>;

  std::string name;
  Sections sections;  // of both files, because a role may take its key from another profile
  std::string region;
  std::string endpoint;      // of S3; empty for AWS itself
  std::string sts_endpoint;  // of the service that gives keys for roles; empty for AWS itself
  std::string ca_bundle;     // a file of further certificate authorities, or empty

  static AwsProfile load(const Environment& environment = {});

  // Returns an empty string if the section or the key is missing.
  [[nodiscard]] std::string value(const std::string& section, const std::string& key) const;
};

// The name of one of AWS's own servers, such as "s3.us-east-1.amazonaws.com".
std::string aws_host(std::string_view service, std::string_view region);

}  // namespace aenv::repo
