#pragma once

#include <memory>

#include "base/error.h"
#include "storage/block/disk.h"
#include "storage/block/endpoint.h"

namespace aenv::block {

// Takes the place of storage/block/ublk.h where the kernel's headers or liburing are too old for ublk. No
// instance is ever created, since why_unavailable says that ublk is unavailable.
class UblkServer {
 public:
  explicit UblkServer(uint64_t /*owner*/) { fail(ErrorCode::kFailed, "this aenv was built without ublk"); }

  std::unique_ptr<Endpoint> serve(const std::shared_ptr<Disk>& /*disk*/, const std::string& /*location*/) {
    return nullptr;
  }
  std::unique_ptr<Endpoint> resume(const std::shared_ptr<Disk>& /*disk*/, const std::string& /*location*/) {
    return nullptr;
  }
  void refill() {}
  void remove_orphans(uint64_t /*owner*/) {}
};

}  // namespace aenv::block
