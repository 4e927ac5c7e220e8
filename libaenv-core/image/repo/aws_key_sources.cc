#include "image/repo/aws_key_sources.h"

#include <algorithm>

#include "base/json.h"
#include "base/sha256.h"
#include "base/text.h"
#include "image/repo/credential_helper.h"
#include "image/repo/first_of.h"
#include "image/repo/proxy.h"
#include "image/repo/url.h"
#include "image/repo/xml.h"
#include "net/address.h"

namespace aenv::repo {
namespace {

constexpr uint64_t kMaxReplyBytes = 256 * kKiB;
// The credential services on this host, such as ECS's agent, answer within milliseconds.
constexpr Milliseconds kAgentTimeout{5000};
constexpr Milliseconds kProbeTimeout{1000};

AwsKey make_key(std::string id, std::string secret, std::string session_token,
                const std::string& expiration) {
  if (id.empty() || secret.empty())
    fail(ErrorCode::kDamaged, "the answer lacks AccessKeyId or SecretAccessKey");
  const std::optional<WallTime> expires = parse_time(expiration);
  if (!expires && !expiration.empty())
    fail(ErrorCode::kDamaged, "the answer's Expiration is not an RFC 3339 time");
  return {std::move(id), std::move(secret), std::move(session_token), expires};
}

// Parsed without exceptions, whose messages would quote the secret.
AwsKey key_from_json(const std::string& text) {
  const Json answer = Json::parse(text, nullptr, false);
  if (!answer.is_object()) fail(ErrorCode::kDamaged, "the answer is not a JSON object");
  const auto field = [&](const char* name) {
    const auto found = answer.find(name);
    return found != answer.end() && found->is_string() ? found->get<std::string>() : "";
  };
  if (const auto version = answer.find("Version"); version != answer.end() && *version != 1)
    fail(ErrorCode::kDamaged, "the answer's Version is not 1");
  if (const std::string code = field("Code"); !code.empty() && code != "Success")
    fail(ErrorCode::kFailed, "the answer is {}", printable(code.substr(0, 200)));
  return make_key(field("AccessKeyId"), field("SecretAccessKey"),
                  first_of({field("SessionToken"), field("Token")}), field("Expiration"));
}

Error refusal(const HttpResponse& response, std::string_view detail = {}) {
  return {ErrorCode::kFailed, unexpected_status(response, detail).what()};
}

// A missing token file is kRetry, because some agents remove the file for a moment while they replace it.
std::string read_token(const Path& file) {
  const std::optional<std::string> text = read_file_if_exists(file, kMaxReplyBytes);
  if (!text || trim(*text).empty())
    fail(ErrorCode::kRetry, "the token file {} is missing or empty", file.native());
  return std::string(trim(*text));
}

// An agent on this host is never reached through a proxy, which would see the key, or would fetch the key of
// the proxy's own host.
NetworkOptions agent_options(NetworkOptions options, Milliseconds timeout) {
  options.environment = without_proxies(options.environment);
  options.timeout = std::min(options.timeout, timeout);
  return options;
}

bool is_container_agent(const std::string& host) {
  const auto address = net::Address::parse(host);
  if (!address) return host == "localhost";
  const auto ranges = {"127.0.0.0/8", "::1/128", "169.254.170.2/32", "169.254.170.23/32", "fd00:ec2::23/128"};
  return std::ranges::any_of(
      ranges, [&](const char* range) { return net::Cidr::parse(range).value().contains(*address); });
}

const XmlElement& child_of(const XmlElement& parent, std::string_view name) {
  const auto child = std::ranges::find(parent.children, name, &XmlElement::name);
  if (child == parent.children.end()) fail(ErrorCode::kDamaged, "the answer has no {}", name);
  return *child;
}

// STS's name for what went wrong, if the body has one.
std::string sts_error_code(const HttpResponse& response) try {
  return child_of(XmlElement::parse(response.body), "Error").field("Code");
} catch (const Error&) {
  return "";
}

AwsKey ask_sts(const AwsLookup& lookup, const std::string& action, const AwsRole& role, const AwsKey& base,
               const std::string& web_identity_token) {
  const AwsProfile& profile = lookup.profile;
  std::string url = first_of({profile.sts_endpoint, aws_host("sts", profile.region)});
  if (url.find("://") == std::string::npos) url.insert(0, "https://");
  std::string form = "Version=2011-06-15&Action=" + action;
  const auto add = [&](std::string_view key, std::string_view value) {
    if (!value.empty()) form += fmt::format("&{}={}", key, escape_value(value));
  };
  add("RoleArn", role.arn);
  add("RoleSessionName", first_of({role.session_name, fmt::format("aenv-{}", unix_seconds(wall_time()))}));
  add("ExternalId", role.external_id);
  add("DurationSeconds", role.duration_seconds);
  add("WebIdentityToken", web_identity_token);

  HttpRequest request{.method = "POST",
                      .url = url,
                      .headers = {"Content-Type: application/x-www-form-urlencoded"},
                      .body = form,
                      .body_is_secret = true,
                      .max_body_bytes = kMaxReplyBytes,
                      .limit = lookup.limit};
  request.should_retry = [](const HttpResponse& response) {
    const std::string code = response.status == 400 ? sts_error_code(response) : "";
    return response.has_transient_status() || code == "Throttling" || code == "IDPCommunicationError";
  };
  base.sign(request, profile.region, "sts", sha256(form));
  const HttpResponse response = HttpClient(lookup.options, tls_files_of(profile)).send(request);
  if (!response.ok()) throw refusal(response, sts_error_code(response));
  const XmlElement root = XmlElement::parse(response.body);
  const XmlElement& key = child_of(child_of(root, action + "Result"), "Credentials");
  return make_key(key.field("AccessKeyId"), key.field("SecretAccessKey"), key.field("SessionToken"),
                  key.field("Expiration"));
}

// Returns the token header that IMDSv2 requires, or no header if only IMDSv1 works. That happens in a
// container when the instance's hop limit is 1, because the reply with the token is then dropped on its way.
std::vector<std::string> start_metadata_session(const AwsLookup& lookup, HttpClient& client,
                                                const std::string& url) {
  const bool needed =
      to_lower(lookup.setting("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled")) == "true";
  try {
    const HttpResponse response = client.send({.method = "PUT",
                                               .url = url + "/latest/api/token",
                                               .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 300"},
                                               .max_body_bytes = kMaxReplyBytes,
                                               .resend_if_cut = false,
                                               .limit = lookup.limit});
    if (response.ok()) return {"X-aws-ec2-metadata-token: " + std::string(trim(response.body))};
    throw refusal(response);
  } catch (const Error& error) {
    if (needed || error.code() == ErrorCode::kUnreachable) throw;
    return {};
  }
}

}  // namespace

void AwsKey::sign(HttpRequest& request, std::string region, std::string service,
                  const Digest& payload) const {
  request.credentials = {};
  if (empty()) return;
  request.credentials = {
      {"x-amz-content-sha256: " + payload.hex()}, std::move(region), std::move(service), id, secret};
  if (!session_token.empty()) request.credentials.headers.push_back("x-amz-security-token: " + session_token);
}

std::string AwsLookup::variable(std::string_view name) const {
  return std::string(trim(options.environment.value(name)));
}

std::string AwsLookup::setting(std::string_view variable_name, const std::string& key) const {
  return first_of({variable(variable_name), profile.value(profile.name, key)});
}

AwsKey key_from_program(const AwsLookup& lookup, const Path& program, std::vector<std::string> arguments) {
  const HelperResult result =
      run_credential_helper(program, std::move(arguments), "", lookup.options.environment, lookup.limit);
  if (result.status == 0) return key_from_json(result.output);
  const std::string reason = printable(last_lines(result.errors, 1).substr(0, 200));
  fail(ErrorCode::kFailed, "it ended with status {}{}", result.status, reason.empty() ? "" : ": " + reason);
}

AwsKey assume_role(const AwsLookup& lookup, const AwsRole& role, const AwsKey& base) {
  return ask_sts(lookup, "AssumeRole", role, base, "");
}

AwsKey assume_role_with_web_identity(const AwsLookup& lookup, const AwsRole& role, const Path& token_file) {
  return ask_sts(lookup, "AssumeRoleWithWebIdentity", role, {}, read_token(token_file));
}

std::string container_credentials_url(const AwsLookup& lookup) {
  const std::string path = lookup.variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  std::string url =
      path.empty() ? lookup.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") : "http://169.254.170.2" + path;
  if (url.empty()) return url;
  if (const UrlParts parts = UrlParts::parse(url); !parts.uses_tls && !is_container_agent(parts.host)) {
    fail(ErrorCode::kFailed,
         "the container's key would come from {} over plain http; use https or a loopback address",
         printable(parts.host));
  }
  return url;
}

AwsKey key_of_container(const AwsLookup& lookup, const std::string& url) {
  const Path token_file = lookup.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      token_file.empty() ? lookup.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") : read_token(token_file);
  HttpRequest request{.url = url, .max_body_bytes = kMaxReplyBytes, .limit = lookup.limit};
  if (!token.empty()) request.credentials.headers = {"Authorization: " + token};
  const bool is_remote = !is_container_agent(UrlParts::parse(url).host);
  HttpClient client(is_remote ? lookup.options : agent_options(lookup.options, kAgentTimeout),
                    tls_files_of(lookup.profile));
  const HttpResponse response = client.send(request);
  if (!response.ok()) throw refusal(response);
  return key_from_json(response.body);
}

AwsKey key_of_instance(const AwsLookup& lookup, const std::string& url, bool expected) {
  NetworkOptions options = agent_options(lookup.options, expected ? kAgentTimeout : kProbeTimeout);
  if (!expected) options.retries = 0;
  HttpClient client(options);
  HttpRequest request{.url = url + "/latest/meta-data/iam/security-credentials/",
                      .max_body_bytes = kMaxReplyBytes,
                      .limit = lookup.limit};
  try {
    request.credentials.headers = start_metadata_session(lookup, client, url);
    const HttpResponse roles = client.send(request);
    if (roles.status == 404) return {.origin = "the instance has no role"};
    if (roles.status == 401 && request.credentials.headers.empty()) {
      fail(ErrorCode::kRetry,
           "{} wants a session token and gave none; for a container, raise the instance's hop limit to 2",
           host_of(url));
    }
    if (!roles.ok()) throw refusal(roles);
    // A role's name has only letters, digits and "+=,.@_-", and goes into the path as it is.
    const std::string_view role = trim(std::string_view(roles.body).substr(0, roles.body.find('\n')));
    request.url += percent_encode(role, [](unsigned char letter) {
      return letter > ' ' && letter <= '~' && letter != '/' && letter != '?' && letter != '#';
    });
    const HttpResponse answer = client.send(request);
    if (!answer.ok()) throw refusal(answer);
    return key_from_json(answer.body);
  } catch (const Error& error) {
    if (expected || lookup.limit.deadline.passed() || lookup.limit.stop.stop_requested()) throw;
    return {.origin = fmt::format("no instance role was found: {}", error.what())};
  }
}

TlsFiles tls_files_of(const AwsProfile& profile) {
  return profile.ca_bundle.empty() ? TlsFiles() : TlsFiles{.authorities = {profile.ca_bundle}};
}

}  // namespace aenv::repo
