#pragma once

#include <set>

#include "cluster/secret.h"
#include "http/tls.h"
#include "storage/store/store.h"

namespace aenv::cli {

// The certificate authority of a server that listens beyond loopback and was given no certificate. Its name
// and key are derived from a seed, so a client that trusts it once trusts every server that has the seed, at
// every start.
class Authority {
 public:
  explicit Authority(const Digest& seed) : seed_(seed) {}

  // The authority's certificate, in PEM form. Its signature differs from call to call, which makes no
  // difference to a client.
  [[nodiscard]] std::string certificate() const;
  // A server's TLS settings, with a certificate for these host names and addresses.
  [[nodiscard]] http::Tls server_for(const std::set<std::string>& names) const;

 private:
  Digest seed_;
};

// A cluster's authority comes from its secret. A node by itself uses the seed that its tokens come from.
Authority find_authority(const store::Store& store, const cluster::Secret* secret);

}  // namespace aenv::cli
