#pragma once

#include "image/repo/oci.h"
#include "storage/store/record.h"

namespace aenv::image {

// Docker stops at 127. This leaves a stack room for the layers of snapshots.
constexpr size_t kMaxImageLayers = 200;

// What we use of an OCI image's configuration.
struct ImageConfig {
  repo::Platform platform;
  store::CommandDefaults defaults;
  std::vector<Digest> diff_ids;
  std::vector<std::string> steps;  // the steps that made a layer, according to the image's history

  // Throws kDamaged.
  static ImageConfig parse(std::string_view text);
};

// Throws kDamaged unless the manifest and the configuration agree on a number that is within the limit.
void check_layer_count(size_t in_manifest, size_t in_config);

}  // namespace aenv::image
