#include "image/oci/native.h"

#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "image/lazy/download.h"
#include "image/oci/hints.h"

namespace aenv::image {
namespace {

constexpr size_t kParallelLayers = 4;

}  // namespace

void download_whole(store::Workspace& workspace, repo::Repository& repository,
                    const std::vector<lazy::RemoteLayer>& layers, Progress& progress) {
  std::set<Digest> seen;
  std::vector<lazy::RemoteLayer> missing;
  uint64_t total_bytes = 0;
  for (const lazy::RemoteLayer& wanted : layers) {
    if (!seen.insert(wanted.layer.digest).second || workspace.lease_layer(wanted.layer.digest)) continue;
    missing.push_back(wanted);
    total_bytes += wanted.blob_size_bytes;
  }

  progress.begin("pulling", total_bytes, Progress::Unit::kBytes);
  for_each_in_parallel(missing.size(), kParallelLayers, [&](size_t i, const std::stop_token& stop) {
    const lazy::RemoteLayer& wanted = missing[i];
    const lazy::BlobStream download = [&](const repo::Sink& sink) {
      const repo::Sink counted = [&](ByteView bytes) {
        sink(bytes);
        progress.advance(bytes.size());
      };
      repository.read_blob(wanted.blob, {0, wanted.blob_size_bytes}, counted, {.stop = stop});
    };
    with_context("layer " + wanted.blob.to_string(), [&] {
      lazy::install_layer(workspace,
                          {wanted.layer.digest, wanted.layer.size_bytes, wanted.blob, wanted.blob_size_bytes},
                          download);
    });
    save_blob_hint(workspace.store(), wanted.layer.digest,
                   {wanted.blob, wanted.blob_size_bytes, wanted.tail});
  });
}

}  // namespace aenv::image
