#include "image/oci/image_config.h"

#include "base/json.h"

namespace aenv::image {
namespace {

using Words = std::vector<std::string>;

// Old images give a command as one string.
Words words_field(const Json& object, const char* key) {
  const Json value = optional_field<Json>(object, key).value_or(Json::array());
  return value.is_string() ? Words{value.get<std::string>()} : value.get<Words>();
}

std::string text_field(const Json& object, const char* key) {
  return optional_field<std::string>(object, key).value_or("");
}

}  // namespace

ImageConfig ImageConfig::parse(std::string_view text) {
  const Json json = parse_json(text, "the image's configuration");
  return decoding("the image's configuration", [&] {
    const Json run = optional_field<Json>(json, "config").value_or(Json::object());
    ImageConfig config{.platform = json.get<repo::Platform>(),
                       .defaults = {.env = words_field(run, "Env"),
                                    .user = text_field(run, "User"),
                                    .working_dir = text_field(run, "WorkingDir"),
                                    .entrypoint = words_field(run, "Entrypoint"),
                                    .cmd = words_field(run, "Cmd")},
                       .diff_ids = optional_field<std::vector<Digest>>(json.at("rootfs"), "diff_ids")
                                       .value_or(std::vector<Digest>())};
    for (const Json& step : optional_field<Json>(json, "history").value_or(Json::array())) {
      if (!optional_field<bool>(step, "empty_layer").value_or(false)) {
        config.steps.push_back(text_field(step, "created_by"));
      }
    }
    return config;
  });
}

void check_layer_count(size_t in_manifest, size_t in_config) {
  if (in_manifest > kMaxImageLayers) {
    fail(ErrorCode::kDamaged, "the image has {} layers, and the limit is {}", in_manifest, kMaxImageLayers);
  }
  if (in_manifest != in_config) {
    fail(ErrorCode::kDamaged, "the manifest lists {} layers, but the configuration {}", in_manifest,
         in_config);
  }
}

}  // namespace aenv::image
