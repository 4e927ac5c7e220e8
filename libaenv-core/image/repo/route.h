#pragma once

#include <sys/socket.h>

#include <string>

#include "image/repo/guard.h"
#include "image/repo/url.h"

namespace aenv::repo {

// How one request reaches its server: directly or through a proxy, and with a guard's permission.
class ConnectionRoute {
 public:
  // `guard` is borrowed and may be null. Throws kDenied if the guard refuses the URL before any connection is
  // tried.
  ConnectionRoute(UrlParts url, std::string proxy, const ConnectionGuard* guard);

  // Empty for a direct connection.
  [[nodiscard]] const std::string& proxy() const { return proxy_; }
  // "ADDRESS:PORT" if the proxy must connect there in place of looking the name up, or else empty.
  [[nodiscard]] const std::string& pinned_endpoint() const { return pinned_endpoint_; }

  // Call it before each connection. A name may have several addresses, of which only some are refused.
  bool may_connect(const sockaddr* address);
  // Throws kDenied if may_connect has refused every address.
  void check_denial() const;

 private:
  void check_proxied_target();
  [[noreturn]] void deny(std::string_view reason = {}) const;

  UrlParts url_;
  std::string proxy_;
  const ConnectionGuard* guard_;
  std::string pinned_endpoint_;
  bool refused_some_ = false;
  bool permitted_some_ = false;
};

}  // namespace aenv::repo
