#pragma once

#include <string>

#include "image/repo/http.h"

// The logins and certificates for registries that Docker and similar tools keep on a host.
namespace aenv::repo {

struct RegistryLogin {
  std::string user;
  std::string password;
  std::string identity_token;  // an OAuth refresh token, in place of the two above
  std::string bearer_token;    // ready for use
  // Where the login came from or, if it is empty, where we looked. It holds no secret.
  std::string origin;
  bool may_come_later = false;  // the login is empty, but a helper did not answer in time

  [[nodiscard]] bool empty() const {
    return user.empty() && password.empty() && identity_token.empty() && bearer_token.empty();
  }
  [[nodiscard]] std::string basic_authorization() const;
};

// Finds a registry's login in Docker's configuration. It tries the registry's entry in `credHelpers`, then
// `credsStore`, then `auths`. A helper that cannot be run is skipped, so that public images can still be
// pulled. Of logins for namespaces, such as "quay.io/team", the narrowest that covers `repository` is taken.
RegistryLogin find_login(const std::string& registry, const std::string& repository,
                         const Environment& environment, const TransferLimit& limit);

// Finds a registry's certificates in the certs.d folders of Docker and of the containers tools.
TlsFiles find_tls_files(const std::string& registry, const Environment& environment);

}  // namespace aenv::repo
