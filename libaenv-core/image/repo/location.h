#pragma once

#include <optional>
#include <string>

#include "base/digest.h"
#include "image/repo/network_options.h"

namespace aenv::repo {

// Where a repository is. It holds no secret, and means the same in any process and working directory.
struct Location {
  enum class Kind { kRegistry, kS3, kFolder };

  Kind kind = Kind::kRegistry;
  std::string host;      // the registry's name, such as "docker.io", or the bucket
  std::string path;      // the repository in the registry, the prefix in the bucket, or the folder
  std::string endpoint;  // "http[s]://HOST[:PORT]" of the server; empty for a folder and for AWS itself
  std::string region;    // of a bucket
  // The encoded ConnectionGuard under which a registry was named, or empty. It is stored with the location,
  // so that later reads of a remote layer obey it too.
  std::string guard;

  // As users write it: "docker://HOST/PATH", "s3://BUCKET/PREFIX" or "dir:PATH".
  [[nodiscard]] std::string to_string() const;

  // These convert the whole location to one line of ASCII for storage, and back. `decode` throws kDamaged if
  // the text is malformed.
  [[nodiscard]] std::string encode() const;
  static Location decode(std::string_view text);

  auto operator<=>(const Location&) const = default;
};

// An image or snapshot in a repository.
struct Reference {
  Location location;
  std::string name;              // empty if none was given
  std::optional<Digest> digest;  // of the manifest; it overrides the name

  [[nodiscard]] std::string name_or_latest() const { return name.empty() ? "latest" : name; }
  [[nodiscard]] std::string to_string() const;
};

// "[docker://][HOST/]PATH", "s3://BUCKET[/PREFIX]" or "dir:PATH", then "[:NAME][@DIGEST]". Text in any other
// form throws kUsage.
Reference parse_reference(std::string_view text, const NetworkOptions& options, bool plain_http);

// Like parse_reference, for a repository that is to be changed. Here "docker://" must be written, so that a
// typing mistake cannot publish to Docker Hub.
Reference parse_writable_reference(std::string_view text, const NetworkOptions& options, bool plain_http);

constexpr std::string_view kDockerHub = "docker.io";
// Returns the host in lower case, with Docker Hub's other names replaced by kDockerHub.
std::string canonical_registry(std::string_view host);

// A name follows the rules of OCI's tags: up to 128 letters, digits, '_', '.' and '-'. It cannot begin with
// '.' or '-'.
bool is_valid_name(std::string_view name);

}  // namespace aenv::repo
