#pragma once

#include "cluster/secret.h"
#include "server/common/http_types.h"
#include "storage/store/store.h"

namespace aenv::server {

// Compares two secrets in a time that depends neither on where they differ nor on their lengths.
bool same_secret(std::string_view given, std::string_view expected);

// Returns what follows "Bearer " in the Authorization header, or an empty string.
std::string bearer_token(const Exchange& exchange);

// Returns the API key that a server on this state directory uses, whether or not a server is running.
std::string find_key(const store::Store& store, const std::optional<cluster::EtcdOptions>& cluster);

class Credentials {
 public:
  enum class Purpose { kEnvd, kTraffic, kVolume, kUpload };

  // The key comes from AENV_API_KEY, or else from a file in the state directory, which is created on first
  // use.
  explicit Credentials(const store::Store& store);
  // All members of a cluster derive the same tokens. They also share one API key, except for a member that
  // has AENV_API_KEY set or already has a key in its state directory.
  static Credentials of_cluster(const store::Store& store, const cluster::Secret& secret);

  [[nodiscard]] const std::string& key() const { return key_; }
  // A token is derived from a secret seed, the purpose and the subject, such as a sandbox's ID. Tokens
  // therefore need no storage, survive pauses and restarts, and differ between a fork and its parent.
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
