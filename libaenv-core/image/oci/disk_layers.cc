#include "image/oci/disk_layers.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/oci/published.h"

namespace aenv::image {
namespace {

void check_is_tar(const repo::Descriptor& blob) {
  const std::string& type = blob.media_type;
  if (type.ends_with("+encrypted")) fail(ErrorCode::kDamaged, "it is encrypted; decrypt the image first");
  if (!type.empty() && type.find(".tar") == std::string::npos) {
    fail(ErrorCode::kDamaged, "it has the type {}, and is no part of a filesystem", printable(type));
  }
}

// The build step that made each layer. A history that does not match the layers is dropped, since it would
// name the wrong steps.
std::vector<std::string> steps_by_layer(const ImageConfig& config,
                                        const std::vector<repo::Descriptor>& listed) {
  std::vector<std::string> steps = config.steps;
  // containerd's converter may put an empty filesystem below the rest, and gives it no step.
  if (steps.size() + 1 == listed.size() && form_of(listed.front()) == LayerForm::kNative &&
      form_of(listed.back()) != LayerForm::kAcceleration) {
    steps.insert(steps.begin(), "");
  }
  if (steps.size() != listed.size()) steps.assign(listed.size(), "");
  return steps;
}

uint64_t size_of_original(repo::Repository& repository, const Digest& target) try {
  return repository.blob_size(target);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  fail(ErrorCode::kNotFound,
       "this turboOCI image only points to it, and it is missing; copy the original image to the same place");
}

}  // namespace

DiskLayers find_disk_layers(repo::Repository& repository, const std::vector<repo::Descriptor>& listed,
                            const ImageConfig& config) {
  check_layer_count(listed.size(), config.diff_ids.size());
  const auto has = [&](LayerForm form) {
    return std::any_of(listed.begin(), listed.end(),
                       [&](const auto& layer) { return form_of(layer) == form; });
  };
  const bool turbo = has(LayerForm::kTurbo);
  const std::vector<std::string> steps = steps_by_layer(config, listed);
  DiskLayers disk{.native = !turbo && has(LayerForm::kNative)};
  for (size_t i = 0; i < listed.size(); ++i) {
    const LayerForm form = form_of(listed[i]);
    const auto target = turbo_target(listed[i]);
    // Some turboOCI images begin with a stock empty filesystem. It is skipped, because we make our own.
    if (form == LayerForm::kAcceleration || (turbo && i == 0 && form != LayerForm::kTar && !target)) continue;
    with_context("layer " + target.value_or(listed[i].digest).to_string(), [&] {
      if (target) {
        disk.layers.push_back({{.digest = *target, .size_bytes = size_of_original(repository, *target)},
                               std::nullopt,
                               steps[i]});
        return;
      }
      if (form != (disk.native ? LayerForm::kNative : LayerForm::kTar)) {
        fail(ErrorCode::kDamaged, "the image mixes overlaybd layers with others");
      }
      if (form == LayerForm::kTar) check_is_tar(listed[i]);
      if (form == LayerForm::kNative) check_filesystem_type(listed[i]);
      disk.layers.push_back({listed[i], config.diff_ids[i], steps[i]});
    });
  }
  return disk;
}

}  // namespace aenv::image
