#include "image/repo/route.h"

#include <algorithm>

#include "base/text.h"
#include "net/hosts.h"

namespace aenv::repo {

ConnectionRoute::ConnectionRoute(UrlParts url, std::string proxy, const ConnectionGuard* guard)
    : url_(std::move(url)), proxy_(std::move(proxy)), guard_(guard) {
  if (guard_ == nullptr) return;
  if (!guard_->may_look_up(url_.host)) deny();
  if (!proxy_.empty()) check_proxied_target();
}

// The proxy is the operator's, so we may connect to it. What must be checked is where it connects for us.
void ConnectionRoute::check_proxied_target() {
  const bool allowed_by_name = guard_->allows_by_name(url_.host, url_.port);
  std::vector<net::Endpoint> endpoints;
  try {
    endpoints = net::look_up(url_.host, url_.port);
  } catch (const Error&) {
    if (allowed_by_name) return;
    deny(", since only the proxy can look that name up and no rule allows it");
  }
  if (!std::ranges::all_of(endpoints, [&](const auto& each) { return guard_->permits(url_.host, each); }))
    deny();
  // The proxy's own lookup could give another address. With TLS a server there would lack the certificate, so
  // the proxy gets the name, which many proxies insist on. Without TLS it gets the address that we checked.
  if (!url_.uses_tls && !allowed_by_name && !net::Address::parse(url_.host))
    pinned_endpoint_ = endpoints.at(0).text();
}

bool ConnectionRoute::may_connect(const sockaddr* address) {
  if (guard_ == nullptr || !proxy_.empty()) return true;
  const bool permitted = guard_->permits_directly(url_.host, net::Endpoint::of(address));
  (permitted ? permitted_some_ : refused_some_) = true;
  return permitted;
}

void ConnectionRoute::check_denial() const {
  if (refused_some_ && !permitted_some_) deny();
}

// The message leaves out what the name resolved to, which an untrusted client should not learn.
void ConnectionRoute::deny(std::string_view reason) const {
  throw Error(ErrorCode::kDenied, fmt::format("the network policy denies connections to {} port {}{}",
                                              printable(url_.host), url_.port, reason));
}

}  // namespace aenv::repo
