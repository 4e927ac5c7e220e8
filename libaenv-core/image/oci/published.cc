#include "image/oci/published.h"

#include "base/json.h"
#include "base/sha256.h"
#include "base/text.h"

namespace aenv::image {
namespace {

constexpr const char* kRecordField = "aenv.record";
constexpr const char* kLayerDigestKey = "aenv.layer.digest";
constexpr const char* kTailKey = "aenv.tail.sha256";
constexpr const char* kConfigTypeKey = "aenv.config.type";

std::string overlaybd_key(std::string_view name) {
  return fmt::format("containerd.io/snapshot/overlaybd/{}", name);
}

// Older images say "fastoci".
std::string target_text(const repo::Descriptor& layer) {
  const std::string target = layer.annotation(overlaybd_key("turbo-oci/target-digest"));
  return target.empty() ? layer.annotation(overlaybd_key("fastoci/target-digest")) : target;
}

size_t count_layer_steps(const Json& history) {
  return static_cast<size_t>(std::count_if(history.begin(), history.end(), [](const Json& step) {
    return !optional_field<bool>(step, "empty_layer").value_or(false);
  }));
}

// The image's own configuration, brought into line with the record.
Json oci_config_of(const store::Record& record) {
  Json config = record.oci_config.empty() ? Json::object() : parse_json(record.oci_config, "configuration");
  const repo::Platform host = repo::Platform::host();
  config.emplace("os", host.os);
  config.emplace("architecture", host.architecture);
  Json& run = config["config"];
  run["Env"] = record.defaults.env;
  run["User"] = record.defaults.user;
  run["WorkingDir"] = record.defaults.working_dir;
  run["Entrypoint"] = record.defaults.entrypoint;
  run["Cmd"] = record.defaults.cmd;
  const store::LayerList layers = record.all_layers();
  if (count_layer_steps(config["history"]) != layers.size()) {
    config["history"] = Json::array();
    for (const store::LayerRef& layer : layers)
      config["history"].push_back({{"created_by", layer.created_by}});
  }
  return config;
}

}  // namespace

LayerForm form_of(const repo::Descriptor& layer) {
  if (layer.annotation(overlaybd_key("acceleration-layer")) == "yes") return LayerForm::kAcceleration;
  const std::string version = layer.annotation(overlaybd_key("version"));
  if (!target_text(layer).empty() || version.ends_with("-turbo.ociv1") || version.ends_with("-fastoci")) {
    return LayerForm::kTurbo;
  }
  const auto type_has = [&](std::string_view word) {
    return layer.media_type.find(word) != std::string::npos;
  };
  if (type_has("overlaybd") || type_has("zfile")) return LayerForm::kNative;
  const std::string stated = layer.annotation(overlaybd_key("blob-digest"));
  if (stated.empty()) return LayerForm::kTar;
  if (stated != layer.digest.to_string()) {
    fail(ErrorCode::kDamaged,
         "overlaybd layer {} was changed, perhaps compressed, by a tool that copied it; copy the image again "
         "with its "
         "digests preserved",
         layer.digest.to_string());
  }
  return LayerForm::kNative;
}

void check_filesystem_type(const repo::Descriptor& layer) {
  const std::string type = layer.annotation(overlaybd_key("blob-fs-type"));
  // The driver for ext4 also mounts its predecessors.
  if (type.empty() || type == "ext4" || type == "ext3" || type == "ext2") return;
  fail(ErrorCode::kDamaged,
       "its filesystem is {}, and guests mount only ext4; pull the original OCI image, or convert it with "
       "--fstype ext4",
       printable(type.substr(0, 40)));
}

std::optional<Digest> turbo_target(const repo::Descriptor& layer) {
  const std::string target = target_text(layer);
  return target.empty() ? std::nullopt : std::optional(Digest::parse(target));
}

repo::Descriptor describe_blob(const BlobHint& blob, const store::LayerRef& layer) {
  repo::Annotations annotations{{overlaybd_key("blob-digest"), blob.digest.to_string()},
                                {overlaybd_key("blob-size"), std::to_string(blob.size_bytes)},
                                {overlaybd_key("version"), "0.1.0"},
                                {kLayerDigestKey, layer.digest.to_string()}};
  if (blob.tail) annotations[kTailKey] = blob.tail->hex();
  return {std::string(repo::kOciTarType), blob.digest, blob.size_bytes, std::move(annotations)};
}

std::optional<Digest> tail_of(const repo::Descriptor& blob) {
  return Digest::from_hex(blob.annotation(kTailKey));
}

repo::Descriptor describe_trace_layer(std::string_view content) {
  return {std::string(repo::kOciTarType),
          sha256(content),
          content.size(),
          {{overlaybd_key("acceleration-layer"), "yes"}}};
}

std::string encode_config(std::string_view record_text, const std::vector<repo::Descriptor>& blobs) {
  return decoding("the image's configuration", [&] {
    Json config = oci_config_of(store::decode_record(record_text));
    config["rootfs"] = {{"type", "layers"}, {"diff_ids", Json::array()}};
    for (const repo::Descriptor& blob : blobs) config["rootfs"]["diff_ids"].push_back(blob.digest);
    if (!blobs.empty() && form_of(blobs.back()) == LayerForm::kAcceleration) {
      config["history"].push_back({{"comment", "prefetch trace"}});
    }
    config[kRecordField] = parse_json(record_text, "record");
    config[kRecordField].erase("origin");
    return dump_json(config);
  });
}

repo::Manifest make_manifest(const store::Record& record, const std::string& config,
                             std::vector<repo::Descriptor> blobs) {
  const std::string type(record.is_snapshot() ? kSnapshotConfigType : repo::kOciConfigType);
  return {.config = repo::Descriptor{type, sha256(config), config.size()}, .layers = std::move(blobs)};
}

repo::Manifest with_standard_types(repo::Manifest snapshot) {
  std::string& type = snapshot.config.value().media_type;
  snapshot.annotations[kConfigTypeKey] = type;
  type = repo::kOciConfigType;
  return snapshot;
}

bool is_snapshot(const repo::Manifest& manifest) {
  if (!manifest.config) return false;
  const auto annotated = manifest.annotations.find(kConfigTypeKey);
  return (annotated == manifest.annotations.end() ? manifest.config->media_type : annotated->second) ==
         kSnapshotConfigType;
}

std::optional<std::string> embedded_record(std::string_view config,
                                           const std::vector<repo::Descriptor>& blobs,
                                           const store::Origin& origin) {
  return decoding("the image's configuration", [&]() -> std::optional<std::string> {
    auto record = optional_field<Json>(parse_json(config, "its text"), kRecordField);
    if (!record) return std::nullopt;
    (*record)["origin"] = Json(store::Record{.origin = origin}).at("origin");
    const store::LayerList layers = store::decode_record(dump_json(*record)).all_layers();
    if (layers.size() != blobs.size()) return std::nullopt;
    store::Origin complete = origin;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (blobs[i].annotation(kLayerDigestKey) != layers[i].digest.to_string()) return std::nullopt;
      complete.blobs.push_back({layers[i].digest, blobs[i].digest, blobs[i].size_bytes, blobs[i].media_type});
    }
    (*record)["origin"] = Json(store::Record{.origin = complete}).at("origin");
    return dump_json(*record, 2) + "\n";
  });
}

}  // namespace aenv::image
