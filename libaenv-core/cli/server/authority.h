#pragma once

#include <set>

#include "cluster/secret.h"
#include "http/tls.h"
#include "storage/store/store.h"

namespace aenv::cli {

// The certificate authority of a server that listens beyond loopback and was given no certificate. The
// authority's name and key are derived from a seed. A client therefore has to trust it only once, and then
// accepts every server that has the same seed, even after a restart.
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

// Returns the authority whose seed comes from the cluster's `secret`. If `secret` is null, the seed comes
// from the one in the state directory, from which a single node also derives its tokens.
Authority find_authority(const store::Store& store, const cluster::Secret* secret);

}  // namespace aenv::cli
