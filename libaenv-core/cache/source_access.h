#pragma once

#include <string>
#include <vector>

#include "base/environment.h"

// The fetcher and the block daemon have no caller's environment, yet a source may need one: for a login, a
// proxy or a certificate. So callers send those variables with their requests, and they are kept in memory
// only.
namespace aenv::cache {

// Distinct encoded environments, oldest first. The oldest are forgotten beyond a bound. Not thread-safe.
class AccessList {
 public:
  void add(const std::string& access);
  [[nodiscard]] const std::vector<std::string>& items() const { return items_; }

 private:
  std::vector<std::string> items_;
};

// The variables of this process that bear on reaching a source, encoded.
const std::string& own_access();

// For the block daemon, which reads for others: has this process send a caller's access in place of its own.
void add_caller_access(const std::string& access);
// What this process sends to the fetcher.
std::vector<std::string> known_access();

}  // namespace aenv::cache
