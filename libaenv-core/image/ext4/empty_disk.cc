#include "image/ext4/empty_disk.h"

#include "base/error.h"
#include "image/ext4/draft_layer.h"
#include "image/ext4/layer_device.h"

namespace aenv::image {

store::LayerRef make_empty_disk(store::Workspace& workspace, uint64_t size_bytes) {
  const std::string key = sha256(fmt::format("an empty disk of {} bytes", size_bytes)).hex();
  DraftLayer draft(workspace);
  layer::LayerWriter writer(draft.fd(), DraftLayer::kName,
                            {.virtual_size_bytes = size_bytes,
                             .uuid = layer::Uuid::parse(key.substr(0, 32)),
                             .on_bytes = [&](ByteView bytes) { draft.note(bytes); }});
  const layer::Stack nothing;
  LayerDevice device(nothing, writer, workspace.folder());
  format_ext4(device, size_bytes);
  device.finish();
  writer.seal();
  const store::NewLayer made = draft.finish();
  workspace.publish_layers({&made, 1});
  return {.digest = made.digest, .size_bytes = size_of(made.file)};
}

}  // namespace aenv::image
