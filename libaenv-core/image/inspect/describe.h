#pragma once

#include "image/inspect/subject.h"

namespace aenv::inspect {

// As much as could be read of one layer.
struct Description {
  std::optional<uint64_t> stored_bytes;
  bool tar = false;
  std::optional<layer::ZFileHeader> zfile;
  std::optional<layer::Header> header;  // the trailer, where there is one
  std::optional<layer::Layer> layer;
  std::string fault;  // why there is no `layer`
};

// Damage is reported in the result's `fault`. Other failures are thrown.
Description describe(const InspectedLayer& inspected);

}  // namespace aenv::inspect
