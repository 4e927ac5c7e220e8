#pragma once

#include "base/disk_reserve.h"
#include "storage/store/store.h"

// The archives that clients upload for COPY steps. Each is stored under a hash that the client chose, which
// the server does not verify.
namespace aenv::server {

constexpr uint64_t kMaxUploadBytes = 8 * kGiB;

// Returns the path of the upload with this hash. A malformed hash is kUsage.
Path upload_file(const store::Store& store, const std::string& hash);

// Unpacks an upload into a new folder. The archive is untrusted, so no entry can write outside the folder,
// and no devices, setuid files or setgid files are created.
void unpack_upload(const Path& file, const Path& folder, const DiskReserve& reserve);

}  // namespace aenv::server
