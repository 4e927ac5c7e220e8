#pragma once

#include <string>

#include "image/repo/aws_key_sources.h"

namespace aenv::repo {

// How far a search goes when nothing names a source of keys.
enum class MetadataProbe {
  kSkip,      // the metadata service is not asked, and the key is empty
  kTry,       // the metadata service is asked at its usual address, and silence is no error
  kExpected,  // the service has given a key there before, so its failure is an error
};

// The address at which EC2 has its metadata service, or an empty string if the options forbid trying it.
std::string default_metadata_url(const AwsProfile& profile, const NetworkOptions& options);

// Finds a key where the AWS tools would, in their order. A source that is configured and fails is an error:
// going on to the next would mean acting as somebody else.
AwsKey find_aws_key(const AwsLookup& lookup, const std::string& default_metadata_url, MetadataProbe probe);

}  // namespace aenv::repo
