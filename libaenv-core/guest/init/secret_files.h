#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "guest/init/account.h"

namespace aenv::guest {

// One command's secrets, as files in a tmpfs of their own. The destructor overwrites and removes them, so
// that processes which outlive the command lose them too.
class SecretFiles {
 public:
  // Each secret is "ID=VALUE".
  SecretFiles(const std::vector<std::string>& secrets, const Account& owner);
  SecretFiles(const SecretFiles&) = delete;
  SecretFiles& operator=(const SecretFiles&) = delete;
  ~SecretFiles();

  // Gives the calling process a mount namespace in which /run/secrets holds the files. Every other mount
  // stays shared with the rest of the guest. This makes only system calls, and returns false with errno set
  // if one fails.
  [[nodiscard]] bool reveal() const;

 private:
  class MountPoint;

  std::shared_ptr<MountPoint> mount_point_;
  UniqueFd folder_;
  std::vector<std::pair<std::string, UniqueFd>> files_;
};

}  // namespace aenv::guest
