#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace aenv::block {

// One disk, served over one transport. Destroying the endpoint stops that, and its users get errors.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  [[nodiscard]] virtual std::string location() const = 0;
  // Calls `grow_disk`, and shows users the new size; or throws first if the transport cannot.
  virtual void resize(uint64_t /*size_bytes*/, const std::function<void()>& grow_disk) { grow_disk(); }
  // Whether something outside the daemon has unmounted or deleted the endpoint.
  [[nodiscard]] virtual bool lost() const { return false; }
};

}  // namespace aenv::block
