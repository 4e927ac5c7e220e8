#include "image/inspect/describe.h"

#include "storage/layer/tar_wrapper.h"

namespace aenv::inspect {
namespace {

// Reads the first header of a blob that does not open, such as one that is cut short. It tries each offset at
// which a tar wrapper may have put it.
void salvage(const layer::ByteSource& stored, Description& description) {
  for (const uint64_t offset : {uint64_t{0}, layer::kTarBlockBytes, sizeof(layer::TarPrefix)}) {
    if (offset >= stored.size_bytes()) return;
    layer::HeaderBlock block{};
    stored.read(offset, MutableBytes(block).first(std::min(block.size(), stored.size_bytes() - offset)));
    description.header = layer::decode_header(block);
    if (layer::ZFileHeader::has_magic(block)) {
      layer::ZFileHeader::Block start;
      std::memcpy(start.data(), block.data(), start.size());
      description.zfile = layer::ZFileHeader::decode(start);
    }
    if (description.header || description.zfile) {
      description.tar = offset != 0;
      return;
    }
  }
}

}  // namespace

Description describe(const InspectedLayer& inspected) {
  Description description;
  std::shared_ptr<const layer::ByteSource> stored;
  try {
    stored = inspected.open();
    description.stored_bytes = inspected.unsealed ? size_of(inspected.path) : stored->size_bytes();
    const layer::Blob blob = layer::Blob::open(stored);
    description.tar = blob.tar_payload.has_value();
    if (blob.zfile) description.zfile = blob.zfile->header();
    description.header = layer::read_header(*blob.contents);
    description.header = layer::read_trailer(*blob.contents);
    description.layer = layer::Layer::open(blob.contents);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
    description.fault = error.what();
    if (stored && !description.zfile && !description.header) salvage(*stored, description);
  }
  return description;
}

}  // namespace aenv::inspect
