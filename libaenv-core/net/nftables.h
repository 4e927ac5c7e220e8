#pragma once

#include <memory>
#include <optional>
#include <string>

struct nft_ctx;

namespace aenv::net {

// The packet filter of the network namespace in which this object was made. Only aenv-net-helper links this.
class Nftables {
 public:
  Nftables();

  // Runs the script as one transaction.
  void run(const std::string& script);
  // Returns what a list command prints, with handles. Returns nothing if the command fails, as when the thing
  // to list does not exist.
  std::optional<std::string> list(const std::string& command);

 private:
  std::unique_ptr<nft_ctx, void (*)(nft_ctx*)> context_;
};

}  // namespace aenv::net
