#pragma once

#include "cluster/secret.h"
#include "server/common/http_types.h"
#include "storage/store/store.h"

namespace aenv::server {

// Compares two secrets in a time that depends neither on where they differ nor on their lengths.
bool same_secret(std::string_view given, std::string_view expected);

// What follows "Bearer " in the Authorization header, else nothing.
std::string bearer_token(const Exchange& exchange);

// The API key that a server has, or would have.
std::string find_key(const store::Store& store, const std::optional<cluster::EtcdOptions>& cluster);

class Credentials {
 public:
  enum class Purpose { kEnvd, kTraffic, kVolume, kUpload };

  // The key is AENV_API_KEY, else the state directory's, which is made on first use.
  explicit Credentials(const store::Store& store);
  // All members of a cluster give the same tokens. They also share one key, unless a member was given another
  // or has kept an earlier one.
  static Credentials of_cluster(const store::Store& store, const cluster::Secret& secret);

  [[nodiscard]] const std::string& key() const { return key_; }
  // Tokens are derived from a seed, so they need no storage, outlast pauses and restarts, and differ in each
  // fork.
  [[nodiscard]] std::string token(Purpose purpose, std::string_view subject) const;

  // Whether a request's X-API-Key, or its bearer token, is the key.
  [[nodiscard]] bool is_key_of(const Exchange& exchange) const;
  // Throws kUnauthorized unless the request has the key.
  void check_key(const Exchange& exchange) const;

 private:
  Credentials(const store::Store& store, const std::string& fresh_key, std::string seed);

  std::string key_;
  std::string seed_;
};

}  // namespace aenv::server
