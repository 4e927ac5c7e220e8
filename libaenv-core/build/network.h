#pragma once

#include "build/build_state.h"
#include "image/repo/guard.h"

namespace aenv::build {

// The network that a build's VM will get, worked out without booting the VM.
class Network {
 public:
  // The network limits in `image` apply as well. Throws kUsage if the request cannot be satisfied.
  Network(const BuildState& state, const vm::NetworkRequest& request, const store::Record& image);
  // The network of the steps that run on top of `image`.
  static Network of_steps(const BuildState& state, const store::Record& image);

  // False if the VM will have no network. If true, setting the network up may still fail at boot.
  [[nodiscard]] bool is_expected() const { return is_expected_; }
  // Whether the policy lets no connection through.
  [[nodiscard]] bool denies_all() const;
  // A digest for cache keys, which differs between any two policies that may refuse different connections.
  [[nodiscard]] Digest digest() const;
  // Returns a guard that limits the host's own connections to what a VM on this network could reach.
  [[nodiscard]] std::shared_ptr<const repo::ConnectionGuard> guard() const;

 private:
  vm::NetworkChoice choice_;
  std::vector<net::Policy> limits_;
  bool is_expected_ = false;
};

// Returns the error with `denials`, a result of vm::describe_denials, appended unless it is empty.
Error with_denials(const Error& error, const std::string& denials);

}  // namespace aenv::build
