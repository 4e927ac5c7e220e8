#include "guest/init/boot_id.h"

#include <sys/mount.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/uuid.h"

namespace aenv::guest {
namespace {

UniqueFd open_own_boot_id() {
  make_directories(Path(kOwnBootId).parent_path());
  return open_file(kOwnBootId, O_WRONLY | O_CREAT, 0444);
}

}  // namespace

void cover_boot_id() {
  open_own_boot_id();
  make_directories(kUncoveredProc);
  if (::mount("proc", kUncoveredProc, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "") != 0 ||
      ::mount("tmpfs", Path(kUncoveredProc).parent_path().c_str(), "tmpfs", MS_RDONLY, "") != 0 ||
      ::mount(kOwnBootId, kKernelBootId, nullptr, MS_BIND, nullptr) != 0) {
    fail_errno("covering {}", kKernelBootId);
  }
}

// The file is rewritten in place, since the bind mount would not follow a rename.
void renew_boot_id() {
  constexpr size_t kDigits = 32;
  std::string id = random_hex(kDigits);
  // A random UUID has its version and its variant here.
  id[12] = '4';
  id[16] = 'a';
  pwrite_all(open_own_boot_id().get(), as_bytes(format_uuid(id) + "\n"), 0, kOwnBootId);
}

}  // namespace aenv::guest
