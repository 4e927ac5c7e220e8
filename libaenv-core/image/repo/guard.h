#pragma once

#include <string>
#include <vector>

#include "base/codec.h"
#include "base/error.h"
#include "net/policy.h"

namespace aenv::repo {

// Applies a guest's network policy to the host's own connections. It is for URLs and registries that somebody
// other than the operator has chosen, such as a Dockerfile or a client of the API. Thread-safe.
//
// Put one in NetworkOptions::guard. HttpClient then asks it about every address that it connects to.
class ConnectionGuard {
 public:
  // The arguments mean what they do for a guest: only `policy` can open the host or a private range.
  explicit ConnectionGuard(net::Policy policy, std::vector<net::Policy> limits = {});

  // Returns a guard for a pull from one of the operator's allowed registries, each a HOST[:PORT]. It also
  // permits those servers and the public internet, where registries keep blobs and issue tokens. It opens no
  // other private address.
  [[nodiscard]] ConnectionGuard with_registries(std::vector<std::string> registries) const;

  // `host` is the host of a URL, so a name or an address. A DNS lookup needs permission too, because the name
  // itself can carry data out.
  [[nodiscard]] bool may_look_up(const std::string& host) const;
  // `endpoint` is what our own lookup of `host` gave.
  [[nodiscard]] bool permits(const std::string& host, const net::Endpoint& endpoint) const;
  // Like `permits`, for a connection that does not go through a proxy. Guests have no IPv6, so the operator's
  // denials may cover only IPv4. An IPv6 address therefore needs a rule that allows its name or its range.
  [[nodiscard]] bool permits_directly(const std::string& host, const net::Endpoint& endpoint) const;
  // Whether a rule allows this very name, so that a proxy may be trusted to look it up.
  [[nodiscard]] bool allows_by_name(const std::string& host, uint16_t port) const;

  // These convert the guard to JSON for storage, and back. `decode` throws kDamaged if the text is malformed.
  [[nodiscard]] std::string encode() const;
  static ConnectionGuard decode(std::string_view text);

 private:
  friend void serialize(Codec& codec, ConnectionGuard& guard);

  [[nodiscard]] bool is_registry(const std::string& host, uint16_t port) const;

  net::Policy policy_;
  std::vector<net::Policy> limits_;
  std::vector<std::string> registries_;
};

}  // namespace aenv::repo
