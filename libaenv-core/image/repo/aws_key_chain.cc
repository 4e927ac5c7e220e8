#include "image/repo/aws_key_chain.h"

#include "base/process.h"
#include "base/text.h"
#include "image/repo/first_of.h"

namespace aenv::repo {
namespace {

constexpr int kMaxRolesInChain = 16;

// Calls `source` for a key. `origin` names the source, and is stored in the key or added to any error.
template <typename Source>
AwsKey from(const std::string& origin, const Source& source) try {
  AwsKey key = source();
  if (!key.empty()) key.origin = origin;
  return key;
} catch (const Error& error) {
  // Callers would take any other code, such as kNotFound, to be about the repository.
  fail(error.is_temporary() ? ErrorCode::kRetry : ErrorCode::kFailed, "getting a key from {}: {}", origin,
       error.what());
}

AwsKey checked(AwsKey key) {
  if (!key.empty() && key.secret.empty())
    fail(ErrorCode::kFailed, "the key from {} has no secret access key", key.origin);
  return key;
}

class KeyChain {
 public:
  KeyChain(const AwsLookup& lookup, const std::string& default_metadata_url)
      : lookup_(lookup), profile_(lookup.profile), default_metadata_url_(default_metadata_url) {}

  [[nodiscard]] AwsKey find(MetadataProbe probe) const {
    const std::string& name = profile_.name;
    if (AwsKey key = from_variables(); !key.empty()) return key;
    if (names_assumed_role(name)) return from_assumed_role(name, 0);
    if (const std::string file = lookup_.setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
        !file.empty()) {
      AwsRole role = role_of(name);
      role.arn = lookup_.setting("AWS_ROLE_ARN", "role_arn");
      role.session_name = lookup_.setting("AWS_ROLE_SESSION_NAME", "role_session_name");
      return from_web_identity(role, file);
    }
    if (AwsKey key = from_profile(name); !key.empty()) return key;
    if (AwsKey key = from_container(); !key.empty()) return key;
    return from_instance(probe);
  }

 private:
  [[nodiscard]] AwsKey from_variables() const {
    return checked({.id = lookup_.variable("AWS_ACCESS_KEY_ID"),
                    .secret = lookup_.variable("AWS_SECRET_ACCESS_KEY"),
                    .session_token = lookup_.variable("AWS_SESSION_TOKEN"),
                    .origin = "AWS_ACCESS_KEY_ID"});
  }

  [[nodiscard]] bool names_assumed_role(const std::string& name) const {
    if (profile_.value(name, "role_arn").empty() || !profile_.value(name, "web_identity_token_file").empty())
      return false;
    const bool names_base =
        !first_of({profile_.value(name, "source_profile"), profile_.value(name, "credential_source")})
             .empty();
    return names_base || lookup_.variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty();
  }

  [[nodiscard]] AwsRole role_of(const std::string& name) const {
    return {profile_.value(name, "role_arn"), profile_.value(name, "role_session_name"),
            profile_.value(name, "external_id"), profile_.value(name, "duration_seconds")};
  }

  // The key that a profile gives directly, without assuming a role with another key.
  [[nodiscard]] AwsKey from_profile(const std::string& name) const {
    const auto value = [&](const char* key) { return profile_.value(name, key); };
    const std::string origin = "the AWS profile " + printable(name);
    if (!value("web_identity_token_file").empty())
      return from_web_identity(role_of(name), value("web_identity_token_file"));
    if (!value("aws_access_key_id").empty()) {
      return checked({.id = value("aws_access_key_id"),
                      .secret = value("aws_secret_access_key"),
                      .session_token = value("aws_session_token"),
                      .origin = origin});
    }
    if (!value("credential_process").empty()) {
      return from("the credential_process of " + origin, [&] {
        return key_from_program(lookup_, "/bin/sh", {"-c", value("credential_process")});
      });
    }
    if (value("sso_account_id").empty()) return {};
    // The AWS CLI has made the single sign-on session, and keeps it fresh.
    return from("the single sign-on of " + origin, [&] {
      const auto cli = find_program("aws", lookup_.options.environment);
      if (!cli) fail(ErrorCode::kFailed, "it needs the AWS CLI, which is not in PATH");
      return key_from_program(lookup_, *cli,
                              {"configure", "export-credentials", "--format=process", "--profile=" + name});
    });
  }

  [[nodiscard]] AwsKey from_web_identity(AwsRole role, const Path& token_file) const {
    role.external_id.clear();  // AssumeRoleWithWebIdentity has no such parameter
    return from("the web identity in " + token_file.native(), [&] {
      if (role.arn.empty()) fail(ErrorCode::kFailed, "it needs AWS_ROLE_ARN or role_arn");
      return assume_role_with_web_identity(lookup_, role, token_file);
    });
  }

  [[nodiscard]] AwsKey from_assumed_role(const std::string& name, int depth) const {
    const std::string origin = "the role of the AWS profile " + printable(name);
    if (depth == kMaxRolesInChain)
      fail(ErrorCode::kFailed, "{}: source_profile goes in a circle, or through over {} roles", origin,
           kMaxRolesInChain);
    if (!profile_.value(name, "mfa_serial").empty())
      fail(ErrorCode::kFailed, "{} needs an MFA code; use a credential_process that provides it", origin);
    const AwsKey base = base_of_role(name, depth);
    if (base.empty()) {
      fail(ErrorCode::kFailed,
           "there is no key with which to assume {}; check its source_profile or credential_source", origin);
    }
    return from(origin, [&] { return assume_role(lookup_, role_of(name), base); });
  }

  [[nodiscard]] AwsKey base_of_role(const std::string& name, int depth) const {
    const std::string parent = profile_.value(name, "source_profile");
    const std::string source = to_lower(profile_.value(name, "credential_source"));
    if (!parent.empty() && !source.empty())
      fail(ErrorCode::kFailed, "the AWS profile {} has both source_profile and credential_source",
           printable(name));
    if (source == "environment") return from_variables();
    if (source == "ecscontainer") return from_container();
    if (source == "ec2instancemetadata") return from_instance(MetadataProbe::kExpected);
    if (!source.empty()) return {};
    if (parent.empty() || parent == name) return from_profile(name);
    // A source profile that has both a key and a role gives its key.
    const bool has_key = !profile_.value(parent, "aws_access_key_id").empty();
    return !has_key && names_assumed_role(parent) ? from_assumed_role(parent, depth + 1)
                                                  : from_profile(parent);
  }

  [[nodiscard]] AwsKey from_container() const {
    return from("the container's role", [&] {
      const std::string url = container_credentials_url(lookup_);
      return url.empty() ? AwsKey() : key_of_container(lookup_, url);
    });
  }

  [[nodiscard]] AwsKey from_instance(MetadataProbe probe) const {
    if (to_lower(lookup_.variable("AWS_EC2_METADATA_DISABLED")) == "true") return {};
    const std::string named =
        lookup_.setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
    std::string url = named.empty() && probe != MetadataProbe::kSkip ? default_metadata_url_ : named;
    if (url.empty()) return {};
    while (url.ends_with('/')) url.pop_back();
    return from("the instance's role", [&] {
      return key_of_instance(lookup_, url, !named.empty() || probe == MetadataProbe::kExpected);
    });
  }

  const AwsLookup& lookup_;
  const AwsProfile& profile_;
  const std::string& default_metadata_url_;
};

}  // namespace

std::string default_metadata_url(const AwsProfile& profile, const NetworkOptions& options) {
  if (!options.metadata_probe) return "";
  const std::string mode = first_of({options.environment.value("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
                                     profile.value(profile.name, "ec2_metadata_service_endpoint_mode")});
  return to_lower(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
}

AwsKey find_aws_key(const AwsLookup& lookup, const std::string& default_metadata_url, MetadataProbe probe) {
  return KeyChain(lookup, default_metadata_url).find(probe);
}

}  // namespace aenv::repo
