#pragma once

#include "image/repo/oci.h"
#include "storage/store/record.h"

namespace aenv::image {

// Docker allows 127 layers. This limit is higher, and still leaves room in a stack for the layers of
// snapshots.
constexpr size_t kMaxImageLayers = 200;

// What we use of an OCI image's configuration.
struct ImageConfig {
  repo::Platform platform;
  store::CommandDefaults defaults;
  std::vector<Digest> diff_ids;
  std::vector<std::string> steps;  // the steps that made a layer, according to the image's history

  // Throws kDamaged if the text is malformed.
  static ImageConfig parse(std::string_view text);
};

// Throws kDamaged unless the manifest and the configuration agree on a number of layers that is within the
// limit.
void check_layer_count(size_t in_manifest, size_t in_config);

}  // namespace aenv::image
