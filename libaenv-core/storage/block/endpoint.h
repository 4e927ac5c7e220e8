#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace aenv::block {

// One disk, served over one transport. Destroying the endpoint stops the serving, and the disk's users then
// get errors.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  [[nodiscard]] virtual std::string location() const = 0;
  // Calls `grow_disk`, and then shows the new size to the disk's users. If the transport cannot resize, this
  // throws without calling `grow_disk`.
  virtual void resize(uint64_t /*size_bytes*/, const std::function<void()>& grow_disk) { grow_disk(); }
  // Whether something outside the daemon has unmounted or deleted the endpoint.
  [[nodiscard]] virtual bool lost() const { return false; }
};

}  // namespace aenv::block
