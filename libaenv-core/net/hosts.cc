#include "net/hosts.h"

#include <netdb.h>

#include <memory>

#include "base/error.h"

namespace aenv::net {

std::vector<Endpoint> look_up(const std::string& host, uint16_t port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found))
    fail(ErrorCode::kRetry, "looking up {}: {}", host, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next)
    endpoints.push_back(Endpoint::of(entry->ai_addr));
  return endpoints;
}

}  // namespace aenv::net
