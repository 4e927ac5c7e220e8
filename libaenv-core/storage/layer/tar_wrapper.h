#pragma once

// A layer blob may be a tar archive of one file, so that a client that knows only OCI can still unpack it.

#include <array>
#include <optional>

#include "storage/layer/byte_range.h"
#include "storage/layer/source.h"

namespace aenv::layer {

constexpr uint64_t kTarBlockBytes = 512;
// A pax header, its records, and the file's own header.
using TarPrefix = std::array<std::byte, 3 * kTarBlockBytes>;

// Where the archive's one file lies, or nullopt if `blob` is not a tar archive. `start` holds the blob's
// first bytes, up to the size of a TarPrefix.
std::optional<ByteRange> find_tar_payload(const ByteSource& blob, ByteView start);

// The headers that go before a payload, and the number of zero bytes that go after it.
TarPrefix encode_tar_prefix(uint64_t payload_bytes);
uint64_t tar_suffix_bytes(uint64_t payload_bytes);

}  // namespace aenv::layer
