#pragma once

#include "image/oci/image_config.h"
#include "image/repo/repository.h"

namespace aenv::image {

struct DiskLayer {
  repo::Descriptor blob;
  std::optional<Digest> diff_id;  // of the uncompressed tar, where the image states it
  std::string step;               // the build step that made the layer
};

// The blobs that an image's disk is made of, bottom first.
struct DiskLayers {
  bool native = false;  // all are overlaybd layers; otherwise all are tar archives
  std::vector<DiskLayer> layers;
};

// Finds the blobs that make up an image's disk. For a turboOCI image they are the original tar layers. Throws
// kDamaged if no disk can be made from the image.
DiskLayers find_disk_layers(repo::Repository& repository, const std::vector<repo::Descriptor>& listed,
                            const ImageConfig& config);

}  // namespace aenv::image
