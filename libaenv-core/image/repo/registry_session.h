#pragma once

#include <mutex>

#include "image/repo/docker_config.h"
#include "image/repo/http.h"

namespace aenv::repo {

// A WWW-Authenticate header.
struct Challenge {
  std::string scheme;                             // in lower case
  std::map<std::string, std::string> parameters;  // with names in lower case

  static Challenge parse(std::string_view header);
};

// Requests to one repository on one server, logged in as that server demands. Thread-safe.
class RegistrySession {
 public:
  // `endpoint` is the URL that "/v2/" follows. `registry` is the name that its login is filed under.
  RegistrySession(std::string endpoint, std::string registry, std::string repository,
                  const NetworkOptions& options);

  // The URL of `tail`, such as "manifests/latest", in the repository.
  [[nodiscard]] std::string url(std::string_view tail) const;
  // From now on, tokens are requested for these actions, such as "pull,push".
  void need_actions(std::string actions);

  // Sends a request. It answers a challenge, and logs in again when a token or a password has expired. Throws
  // kFailed if access is refused.
  HttpResponse send(HttpRequest request);
  // Like `send`, but throws unless the status is 2xx. Only the registry's own 404 is kNotFound.
  HttpResponse send_checked(HttpRequest request);

 private:
  // Our Authorization header, which is renewed if it is about to expire. Empty before the first challenge.
  std::string authorization(const TransferLimit& limit);
  void answer_challenge(const HttpResponse& refusal, const std::string& refused_authorization,
                        const TransferLimit& limit);
  [[nodiscard]] Error not_found(const HttpResponse& response, const TransferLimit& limit);
  void renew_token(const TransferLimit& limit);
  [[nodiscard]] std::string scope_parameters();
  void fetch_token(const TransferLimit& limit);
  [[nodiscard]] Error refused(const HttpResponse& response) const;

  const std::string endpoint_;
  const std::string registry_;
  const std::string repository_;
  const Environment environment_;
  HttpClient client_;

  // Guards the members below. It is held while a token is fetched, so that threads which are refused together
  // do not each fetch one.
  std::timed_mutex mutex_;
  std::string actions_ = "pull";
  std::optional<RegistryLogin> login_;
  Challenge challenge_;
  std::string authorization_;
  Deadline renewal_ = Deadline::never();
};

// The error for a response that is not 2xx, with the registry's explanation.
[[nodiscard]] Error registry_error(const HttpResponse& response);

}  // namespace aenv::repo
