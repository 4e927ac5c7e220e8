#pragma once

#include "base/disk_reserve.h"
#include "storage/store/store.h"

// The archives that clients send for COPY steps. Each is kept under a hash that its client made up.
namespace aenv::server {

constexpr uint64_t kMaxUploadBytes = 8 * kGiB;

// A text that cannot be such a hash is kUsage.
Path upload_file(const store::Store& store, const std::string& hash);

// Unpacks an upload into a new folder. The archive is not trusted: nothing in it can reach outside, and it
// makes no devices or set-ID files.
void unpack_upload(const Path& file, const Path& folder, const DiskReserve& reserve);

}  // namespace aenv::server
