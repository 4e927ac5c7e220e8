#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/wall_time.h"
#include "image/repo/location.h"
#include "image/repo/oci.h"
#include "image/repo/transfer.h"

namespace aenv::repo {

struct ObjectInfo {
  std::string name;  // within the folder that was listed
  uint64_t size_bytes = 0;
  WallTime modified;  // by the store's own clock
};

// Files under keys such as "names/latest", each written whole or not at all, and seen by every client as soon
// as it is written. Thread-safe.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // These two return nothing if there is no such object.
  virtual std::optional<uint64_t> size_of(const std::string& key) = 0;
  virtual std::optional<std::string> get(const std::string& key, uint64_t limit_bytes) = 0;
  virtual void read(const std::string& key, ByteRange range, const Sink& sink,
                    const TransferLimit& limit) = 0;
  // Whether we may read an object that is there. In a shared folder, its owner may have kept it private.
  virtual bool is_readable(const std::string& /*key*/) { return true; }
  // Returns the folder's objects, sorted by name.
  virtual std::vector<ObjectInfo> list(const std::string& folder) = 0;

  virtual void put(const std::string& key, const std::string& content) = 0;
  virtual void put_blob(const std::string& key, const Descriptor& blob, int fd) = 0;
  // A missing object is no error.
  virtual void remove(const std::string& key, const TransferLimit& limit) = 0;
  // Removes the unfinished uploads in a folder that date from before `before`. Such uploads are left by
  // writers that died.
  virtual void discard_unfinished(const std::string& folder, WallTime before) = 0;
};

std::unique_ptr<ObjectStore> open_folder(const Location& location);
std::unique_ptr<ObjectStore> open_bucket(const Location& location, const NetworkOptions& options);

}  // namespace aenv::repo
