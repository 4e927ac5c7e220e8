#pragma once

#include "image/repo/repository.h"

// overlaybd's acceleration layer: a tar archive whose one file, "trace", lists what a start reads.
namespace aenv::image {

std::string pack_trace(std::string_view trace);
// Throws kDamaged if the layer holds no trace, or if the trace is too large.
std::string fetch_trace(repo::Repository& repository, const repo::Descriptor& layer);

}  // namespace aenv::image
