#include "image/repo/oci.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/json.h"
#include "base/text.h"

namespace aenv::repo {
namespace {

std::string canonical_architecture(std::string name) {
  if (name == "x86_64" || name == "x86-64") return "amd64";
  if (name == "aarch64") return "arm64";
  if (name == "i386" || name == "i686") return "386";
  return name;
}

// Returns the platform's variant. The baseline variant, which every processor of the architecture runs, is
// returned as an empty string.
std::string effective_variant(const Platform& platform) {
  const bool baseline = (platform.architecture == "amd64" && platform.variant == "v1") ||
                        (platform.architecture == "arm64" && platform.variant == "v8");
  return baseline ? "" : platform.variant;
}

bool is_attestation(const Descriptor& entry) {
  return entry.annotation("vnd.docker.reference.type") == "attestation-manifest" ||
         (entry.platform && entry.platform->os == "unknown");
}

}  // namespace

Platform Platform::host() {
  utsname names{};
  ::uname(&names);
  return {"linux", canonical_architecture(names.machine)};
}

Platform Platform::parse(std::string_view text) {
  const std::string lower = to_lower(trim(text));
  std::vector<std::string_view> parts = split(lower, '/');
  if (parts.size() > 3 || std::count(parts.begin(), parts.end(), "") > 0) {
    fail(ErrorCode::kUsage, "'{}' is not a platform such as linux/amd64 or linux/arm/v7", text);
  }
  if (parts.size() == 1) parts.insert(parts.begin(), "linux");
  parts.resize(3);
  return {std::string(parts[0]), canonical_architecture(std::string(parts[1])), std::string(parts[2])};
}

std::string Platform::to_string() const {
  return os + "/" + architecture + (variant.empty() ? "" : "/" + variant);
}

bool Platform::accepts(const Platform& offered) const {
  return os == offered.os && architecture == offered.architecture &&
         (variant.empty() || effective_variant(*this) == effective_variant(offered));
}

std::string Descriptor::annotation(std::string_view key) const {
  const auto found = annotations.find(key);
  return found == annotations.end() ? "" : found->second;
}

void from_json(const Json& json, Platform& platform) {
  const auto word = [&](const char* key) {
    return to_lower(optional_field<std::string>(json, key).value_or(""));
  };
  platform = {word("os"), canonical_architecture(word("architecture")), word("variant")};
}

void from_json(const Json& json, Descriptor& descriptor) {
  if (!json.at("size").is_number_unsigned() || json.at("size") > INT64_MAX) {
    fail(ErrorCode::kDamaged, "{} is not a size", dump_json(json.at("size")).substr(0, 40));
  }
  descriptor = {.media_type = optional_field<std::string>(json, "mediaType").value_or(""),
                .digest = json.at("digest").get<Digest>(),
                .size_bytes = json.at("size").get<uint64_t>(),
                .annotations = optional_field<Annotations>(json, "annotations").value_or(Annotations()),
                .platform = optional_field<Platform>(json, "platform")};
}

void to_json(Json& json, const Descriptor& descriptor) {
  json["mediaType"] = descriptor.media_type;
  json["digest"] = descriptor.digest;
  json["size"] = descriptor.size_bytes;
  if (!descriptor.annotations.empty()) json["annotations"] = descriptor.annotations;
}

bool is_image_config(const Descriptor& config) {
  return config.media_type == kOciConfigType || config.media_type == kDockerConfigType;
}

Manifest parse_manifest(std::string_view text) {
  const Json json = parse_json(text, "manifest");
  return decoding("manifest", [&] {
    if (json.contains("fsLayers")) {
      fail(ErrorCode::kDamaged, "Docker's schema 1 is obsolete; push the image again with a current tool");
    }
    // A document that is both an index and a manifest could mean one image to us and another to a security
    // scanner.
    if (json.contains("manifests") == json.contains("config")) {
      fail(ErrorCode::kDamaged, "it must list either manifests or a config");
    }
    using List = std::vector<Descriptor>;
    return Manifest{.config = optional_field<Descriptor>(json, "config"),
                    .layers = optional_field<List>(json, "layers").value_or(List()),
                    .manifests = optional_field<List>(json, "manifests").value_or(List()),
                    .annotations = optional_field<Annotations>(json, "annotations").value_or(Annotations())};
  });
}

std::string encode_manifest(const Manifest& manifest) {
  Json json;
  json["schemaVersion"] = 2;
  json["mediaType"] = kOciManifestType;
  json["config"] = manifest.config.value();
  json["layers"] = manifest.layers;
  if (!manifest.annotations.empty()) json["annotations"] = manifest.annotations;
  return dump_json(json);
}

const Descriptor& choose_platform(const std::vector<Descriptor>& manifests, const Platform& wanted) {
  const Descriptor* best = nullptr;
  int best_rank = 0;
  std::vector<std::string> offered;
  for (const Descriptor& entry : manifests) {
    if (is_attestation(entry)) continue;
    int rank = 1;
    if (entry.platform) {
      const bool exact = effective_variant(*entry.platform) == effective_variant(wanted);
      rank = !wanted.accepts(*entry.platform) ? 0 : exact ? 3 : 2;
      const std::string name = printable(entry.platform->to_string().substr(0, 40));
      if (offered.size() < 20 && std::count(offered.begin(), offered.end(), name) == 0)
        offered.push_back(name);
    }
    if (rank > best_rank) {
      best = &entry;
      best_rank = rank;
    }
  }
  if (best != nullptr) return *best;
  if (offered.empty()) fail(ErrorCode::kNotFound, "the index lists no image");
  fail(ErrorCode::kNotFound, "there is no image for {}, only for {}; choose one with --platform",
       wanted.to_string(), join(offered, ", "));
}

}  // namespace aenv::repo
