#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/digest.h"
#include "base/json_fwd.h"

// Manifests and indexes, in OCI's form and Docker's.
namespace aenv::repo {

// The size limits of manifests, indexes and configurations, which are held in memory.
constexpr uint64_t kMaxManifestBytes = 4 * kMiB;
constexpr uint64_t kMaxConfigBytes = 16 * kMiB;

constexpr std::string_view kOciManifestType = "application/vnd.oci.image.manifest.v1+json";
constexpr std::string_view kOciIndexType = "application/vnd.oci.image.index.v1+json";
constexpr std::string_view kOciConfigType = "application/vnd.oci.image.config.v1+json";
constexpr std::string_view kOciTarType = "application/vnd.oci.image.layer.v1.tar";
constexpr std::string_view kDockerManifestType = "application/vnd.docker.distribution.manifest.v2+json";
constexpr std::string_view kDockerIndexType = "application/vnd.docker.distribution.manifest.list.v2+json";
constexpr std::string_view kDockerConfigType = "application/vnd.docker.container.image.v1+json";

struct Platform {
  std::string os;
  std::string architecture;
  std::string variant;

  static Platform host();
  // "[OS/]ARCHITECTURE[/VARIANT]", in OCI's words or uname's. Anything else is kUsage.
  static Platform parse(std::string_view text);
  [[nodiscard]] std::string to_string() const;
  // Whether an image for `offered` is what was asked for. A platform without a variant accepts every variant.
  [[nodiscard]] bool accepts(const Platform& offered) const;
};

using Annotations = std::map<std::string, std::string, std::less<>>;

struct Descriptor {
  std::string media_type;
  Digest digest;
  uint64_t size_bytes = 0;
  Annotations annotations;
  std::optional<Platform> platform;

  // Returns an empty string if there is no such annotation.
  [[nodiscard]] std::string annotation(std::string_view key) const;
};

// An image's manifest, or with no `config` an index of manifests.
struct Manifest {
  std::optional<Descriptor> config;
  std::vector<Descriptor> layers;
  std::vector<Descriptor> manifests;
  Annotations annotations;
};

bool is_image_config(const Descriptor& config);

// Throws kDamaged if the text is malformed.
Manifest parse_manifest(std::string_view text);
// Encodes `manifest` as an OCI image manifest.
std::string encode_manifest(const Manifest& manifest);

// Returns the index's entry that best fits `wanted`, and never an attestation. If no entry fits, it throws
// kNotFound with a list of the available platforms.
const Descriptor& choose_platform(const std::vector<Descriptor>& manifests, const Platform& wanted);

void to_json(Json& json, const Descriptor& descriptor);
void from_json(const Json& json, Descriptor& descriptor);
void from_json(const Json& json, Platform& platform);

}  // namespace aenv::repo
