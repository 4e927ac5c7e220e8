#include "image/repo/location.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "image/repo/aws_profile.h"
#include "image/repo/guard.h"

namespace aenv::repo {
namespace {

constexpr std::array<std::string_view, 3> kKindNames{"registry", "s3", "folder"};
constexpr size_t kMaxRepositoryBytes = 255;

bool made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || punctuation.find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (to_lower(text.substr(0, prefix.size())) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void take_name_and_digest(std::string_view& text, Reference& reference) {
  const auto last_part_has = [&](size_t at) {
    return at != std::string_view::npos && text.find('/', at) == std::string_view::npos;
  };
  if (const size_t at = text.rfind('@'); last_part_has(at) && text.substr(at + 1).starts_with("sha")) {
    std::string_view hex = text.substr(at + 1);
    if (take_prefix(hex, "sha256:")) reference.digest = Digest::from_hex(to_lower(hex));
    if (!reference.digest) fail(ErrorCode::kUsage, "a digest is sha256: and 64 hex digits");
    text = text.substr(0, at);
  }
  if (const size_t colon = text.rfind(':'); last_part_has(colon)) {
    reference.name = text.substr(colon + 1);
    if (!is_valid_name(reference.name)) {
      fail(ErrorCode::kUsage, "the tag '{}' is not 1 to 128 letters, digits, '_', '.' and '-'",
           reference.name);
    }
    text = text.substr(0, colon);
  }
}

// The HOST[:PORT] of each allowed registry. Docker Hub's server has another name than the registry, so that
// server is added if `location` is on Docker Hub. That is safe, since `location` can be opened only if its
// registry is allowed.
std::vector<std::string> allowed_servers(const NetworkOptions& options, const Location& location) {
  const auto server_of = [](std::string_view entry) {
    if (const size_t scheme = entry.find("://"); scheme != std::string_view::npos)
      entry.remove_prefix(scheme + 3);
    return to_lower(entry.substr(0, entry.find('/')));
  };
  std::vector<std::string> servers;
  for (const std::string& entry : options.allowed_registries) servers.push_back(server_of(entry));
  if (!servers.empty() && location.host == kDockerHub) servers.push_back(server_of(location.endpoint));
  return servers;
}

Location registry_location(std::string_view text, const NetworkOptions& options, bool plain_http) {
  Location location{
      .kind = Location::Kind::kRegistry, .host = std::string(kDockerHub), .path = std::string(text)};
  const std::string_view first = text.substr(0, text.find('/'));
  if (first != text &&
      (first.find_first_of(".:") != std::string_view::npos || to_lower(first) == "localhost")) {
    if (!made_of(first, ".-:[]") || first.front() == '.') {
      fail(ErrorCode::kUsage, "'{}' is not a registry; for an OCI layout, write oci:DIR", first);
    }
    location.host = canonical_registry(first);
    location.path = text.substr(first.size() + 1);
  }
  for (const std::string_view part : split(location.path, '/')) {
    if (!made_of(part, "._-") || part != to_lower(part) || !made_of(part.substr(0, 1), "") ||
        location.path.size() > kMaxRepositoryBytes) {
      fail(ErrorCode::kUsage,
           "a repository's name is lower-case letters, digits, '.', '_' and '-', in parts joined by '/'; for "
           "local "
           "files, begin with oci:, oci-archive: or docker-archive:");
    }
  }
  const bool hub = location.host == kDockerHub;
  if (hub && location.path.find('/') == std::string::npos) location.path.insert(0, "library/");
  for (const std::string& host : options.plain_http_registries) {
    plain_http = plain_http || canonical_registry(host) == location.host;
  }
  location.endpoint = (plain_http ? "http://" : "https://") + (hub ? "registry-1.docker.io" : location.host);
  if (options.guard)
    location.guard = options.guard->with_registries(allowed_servers(options, location)).encode();
  return location;
}

Location bucket_location(std::string_view text, const NetworkOptions& options) {
  const std::string_view bucket = text.substr(0, text.find('/'));
  if (!made_of(bucket, "._-")) fail(ErrorCode::kUsage, "'{}' is not the name of a bucket", bucket);
  std::vector<std::string> parts;
  for (const std::string_view part : split(text.substr(bucket.size()), '/')) {
    if (part == "." || part == "..") fail(ErrorCode::kUsage, "a prefix cannot hold '{}'", part);
    if (!part.empty()) parts.emplace_back(part);
  }
  const AwsProfile profile = AwsProfile::load(options.environment);
  std::string endpoint = options.s3_endpoint.empty() ? profile.endpoint : options.s3_endpoint;
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.empty() && endpoint.find("://") == std::string::npos) endpoint.insert(0, "https://");
  if (!made_of(profile.region, "-_")) fail(ErrorCode::kUsage, "'{}' is not a region", profile.region);
  return {Location::Kind::kS3, std::string(bucket), join(parts, "/"), endpoint, profile.region};
}

Location folder_location(std::string_view text) {
  if (text.empty()) fail(ErrorCode::kUsage, "dir: needs a path");
  return {.kind = Location::Kind::kFolder, .path = std::filesystem::absolute(text).native()};
}

}  // namespace

std::string Location::to_string() const {
  if (kind == Kind::kFolder) return "dir:" + path;
  return (kind == Kind::kS3 ? "s3://" : "docker://") + host + (path.empty() ? "" : "/" + path);
}

std::string Location::encode() const {
  std::string text(kKindNames.at(static_cast<size_t>(kind)));
  for (const std::string* field : {&host, &path, &endpoint, &region, &guard}) {
    if (field == &guard && guard.empty()) break;
    text += "," + percent_encode(*field, [](unsigned char c) { return c > ' ' && c < 0x7f && c != ','; });
  }
  return text;
}

Location Location::decode(std::string_view text) {
  const std::vector<std::string_view> fields = split(text, ',');
  const auto* const kind = std::find(kKindNames.begin(), kKindNames.end(), fields.front());
  if (kind == kKindNames.end() || fields.size() < 5) {
    fail(ErrorCode::kDamaged, "'{}' is not the location of a repository", printable(text));
  }
  return {static_cast<Kind>(kind - kKindNames.begin()),
          percent_decode(fields[1]),
          percent_decode(fields[2]),
          percent_decode(fields[3]),
          percent_decode(fields[4]),
          fields.size() > 5 ? percent_decode(fields[5]) : ""};
}

std::string Reference::to_string() const {
  if (digest) return location.to_string() + (name.empty() ? "" : ":" + name) + "@" + digest->to_string();
  return location.to_string() + ":" + name_or_latest();
}

Reference parse_reference(std::string_view text, const NetworkOptions& options, bool plain_http) {
  return with_context("'" + std::string(text) + "'", [&] {
    Reference reference;
    const bool bucket = take_prefix(text, "s3://");
    const bool folder = !bucket && take_prefix(text, "dir:");
    if (!bucket && !folder && !take_prefix(text, "docker://") && text.find("://") != std::string_view::npos) {
      fail(ErrorCode::kUsage, "a registry is written docker://HOST/PATH, and a bucket s3://BUCKET/PREFIX");
    }
    take_name_and_digest(text, reference);
    reference.location = bucket   ? bucket_location(text, options)
                         : folder ? folder_location(text)
                                  : registry_location(text, options, plain_http);
    return reference;
  });
}

Reference parse_writable_reference(std::string_view text, const NetworkOptions& options, bool plain_http) {
  std::string_view rest = text;
  if (!take_prefix(rest, "docker://") && !take_prefix(rest, "s3://") && !take_prefix(rest, "dir:")) {
    fail(ErrorCode::kUsage, "'{}': a repository begins with docker://, s3:// or dir:", text);
  }
  return parse_reference(text, options, plain_http);
}

std::string canonical_registry(std::string_view host) {
  std::string lower = to_lower(host);
  const bool hub =
      lower == "index.docker.io" || lower == "registry-1.docker.io" || lower == "registry.hub.docker.com";
  return hub ? std::string(kDockerHub) : lower;
}

bool is_valid_name(std::string_view name) {
  return made_of(name, "_.-") && name.size() <= 128 && name.front() != '.' && name.front() != '-';
}

}  // namespace aenv::repo
