#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/wall_time.h"
#include "image/repo/aws_profile.h"
#include "image/repo/http.h"

// The programs and services that hand out keys for AWS. An outage of one is kRetry. None of their failures is
// ever kNotFound.
namespace aenv::repo {

struct AwsKey {
  std::string id;  // empty: requests go unsigned
  std::string secret;
  std::string session_token;
  std::optional<WallTime> expires;
  // Where the key came from or, if the key is empty, why there is none. It holds no secret.
  std::string origin;

  [[nodiscard]] bool empty() const { return id.empty(); }
  [[nodiscard]] bool same_as(const AwsKey& other) const {
    return id == other.id && secret == other.secret && session_token == other.session_token;
  }
  // Sets up the request to be signed with this key, unless the key is empty.
  void sign(HttpRequest& request, std::string region, std::string service, const Digest& payload) const;
};

// What every source needs. The members are references, whose targets must outlive this struct.
struct AwsLookup {
  const AwsProfile& profile;
  const NetworkOptions& options;
  const TransferLimit& limit;

  [[nodiscard]] std::string variable(std::string_view name) const;
  // The value of the environment variable, or else that of `key` in the chosen profile.
  [[nodiscard]] std::string setting(std::string_view variable_name, const std::string& key) const;
};

struct AwsRole {
  std::string arn;
  std::string session_name;  // these three may be empty
  std::string external_id;
  std::string duration_seconds;
};

// Runs a program that prints a key as `credential_process` prescribes.
AwsKey key_from_program(const AwsLookup& lookup, const Path& program, std::vector<std::string> arguments);

AwsKey assume_role(const AwsLookup& lookup, const AwsRole& role, const AwsKey& base);
// The file is read each time, because Kubernetes rotates it.
AwsKey assume_role_with_web_identity(const AwsLookup& lookup, const AwsRole& role, const Path& token_file);

// Returns the URL at which ECS or EKS Pod Identity serves the container's key, or an empty string. It makes
// no request. Throws kFailed if the URL is plain HTTP, unless its host is loopback or the agent of one of
// those two services.
std::string container_credentials_url(const AwsLookup& lookup);
AwsKey key_of_container(const AwsLookup& lookup, const std::string& url);

// Asks EC2's metadata service at `url`. The key is empty if the instance has no role, and also if the request
// fails and `expected` is false.
AwsKey key_of_instance(const AwsLookup& lookup, const std::string& url, bool expected);

TlsFiles tls_files_of(const AwsProfile& profile);

}  // namespace aenv::repo
