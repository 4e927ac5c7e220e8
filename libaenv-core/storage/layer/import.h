#pragma once

// Conversions between raw disk images and layers.

#include "base/progress.h"
#include "storage/layer/byte_range.h"
#include "storage/layer/stack.h"

namespace aenv::layer {

// Writes a sealed layer that, on top of `base`, reads as the raw disk does. It holds only the pages that
// differ, and zeros take no space. The holes of a sparse file are never read. It does not sync.
void import_raw(const FileSource& raw, const Stack& base, int fd, const std::string& name,
                Progress& progress = no_progress());

// Writes a range of the disk to an empty file, leaving holes for zeros.
void export_sparse(const Stack& stack, ByteRange range, int fd, const std::string& name,
                   Progress& progress = no_progress());
// Like export_sparse, but writes every byte in order, for a pipe or a device.
void export_stream(const Stack& stack, ByteRange range, int fd, const std::string& name,
                   Progress& progress = no_progress());

// Writes `data` at an offset of a new file, except for the pages of it that are zeros.
void pwrite_sparse(int fd, ByteView data, uint64_t offset_bytes, std::string_view name);

// The parts of a file that are not holes, or the whole file if the filesystem cannot report holes.
std::vector<ByteRange> data_ranges(const FileSource& file);
// The parts of the disk for which these extents hold data, coalesced.
std::vector<ByteRange> data_ranges(std::span<const Extent> extents);

}  // namespace aenv::layer
