#pragma once

#include <mutex>
#include <set>

#include "http/status.h"

namespace aenv::server {

// A guest may never answer, and its ports can be reached without the API key, so requests to guests could use
// up the server's connections. These quotas prevent that. Requests to one sandbox's ports may hold a quarter
// of the connections, and requests to all sandboxes' ports three quarters. One sandbox's commands and file
// calls may hold half.
struct Quotas {
  size_t max_connections = 0;
  // Guards the two sets, so that two requests cannot both take the last slot.
  std::mutex mutex;
  // These hold a sandbox's ID once for each open request.
  std::multiset<std::string> to_ports;
  std::multiset<std::string> to_envd;
};

// Counts one request against the quotas for as long as this object exists. The constructor throws kOverloaded
// if a quota is full.
class QuotaSlot {
 public:
  enum class Kind { kPort, kEnvd };

  QuotaSlot(Quotas& quotas, const std::string& sandbox, Kind kind = Kind::kPort)
      : mutex_(quotas.mutex), open_(kind == Kind::kPort ? quotas.to_ports : quotas.to_envd) {
    const size_t quarter = std::max<size_t>(quotas.max_connections / 4, 1);
    const std::lock_guard lock(mutex_);
    if (kind == Kind::kEnvd && open_.count(sandbox) >= 2 * quarter)
      fail(ErrorCode::kOverloaded, "this sandbox has too many commands and file calls open");
    if (kind == Kind::kPort && (open_.count(sandbox) >= quarter || open_.size() >= 3 * quarter))
      fail(ErrorCode::kOverloaded, "too many requests to sandboxes' ports are open");
    entry_ = open_.insert(sandbox);
  }
  QuotaSlot(const QuotaSlot&) = delete;
  QuotaSlot& operator=(const QuotaSlot&) = delete;
  ~QuotaSlot() {
    const std::lock_guard lock(mutex_);
    open_.erase(entry_);
  }

 private:
  std::mutex& mutex_;
  std::multiset<std::string>& open_;
  std::multiset<std::string>::iterator entry_;
};

}  // namespace aenv::server
