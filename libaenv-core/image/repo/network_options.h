#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/environment.h"
#include "base/file.h"

namespace aenv::store {
class Settings;
}

namespace aenv::repo {

class ConnectionGuard;

// How repositories are reached, as aenv-pull(1) describes under SETTINGS.
struct NetworkOptions {
  Milliseconds timeout{30'000};  // for a connection, and for a transfer that has stalled
  unsigned retries = 5;
  Path ca_file;                                 // trusted besides the system's authorities
  std::vector<std::string> allowed_registries;  // empty: all
  std::vector<std::string> registry_mirrors;
  std::vector<std::string> plain_http_registries;
  std::string s3_endpoint;
  bool metadata_probe = false;  // whether EC2's metadata service may be tried at its usual address
  Environment environment;      // for credentials and proxies
  // Set the guard when the URL or the image was not named by the operator. It does not bind the operator's
  // own servers: the mirrors and the S3 endpoint. ConnectionGuard::with_registries says what the allowed
  // registries open.
  std::shared_ptr<const ConnectionGuard> guard;

  static NetworkOptions load(const store::Settings& settings);
};

}  // namespace aenv::repo
