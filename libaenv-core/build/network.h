#pragma once

#include "build/site.h"
#include "image/repo/guard.h"

namespace aenv::build {

// The network that a VM of the build gets, known without booting one.
class Network {
 public:
  // `image` may bring limits of its own. A request that cannot take effect is kUsage.
  Network(const Site& site, const vm::NetworkRequest& request, const store::Record& image);
  // The network of the steps that run on top of `image`.
  static Network of_steps(const Site& site, const store::Record& image);

  // False if the VM will have no network. If true, setting the network up may still fail at boot.
  [[nodiscard]] bool is_expected() const { return is_expected_; }
  // A digest for cache keys, which differs between any two policies that may refuse different connections.
  [[nodiscard]] Digest digest() const;
  // A guard that limits the host's own connections to what such a VM could reach.
  [[nodiscard]] std::shared_ptr<const repo::ConnectionGuard> guard() const;

 private:
  vm::NetworkChoice choice_;
  std::vector<net::Policy> limits_;
  bool is_expected_ = false;
};

// Returns "the network policy denied ..." with what the VM was refused since the last call, or an empty
// string if nothing was.
std::string describe_denials(const Site& site, const vm::VmId& vm);
// The error, followed by such a description if there is one.
Error with_denials(const Error& error, const std::string& denials);

}  // namespace aenv::build
