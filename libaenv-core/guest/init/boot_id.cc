#include "guest/init/boot_id.h"

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/uuid.h"
#include "guest/init/mounts.h"
#include "guest/init/podman.h"
#include "guest/init/systemd.h"

namespace aenv::guest {
namespace {

UniqueFd open_own_boot_id() {
  make_directories(Path(kOwnBootId).parent_path());
  return open_file(kOwnBootId, O_RDWR | O_CREAT, 0444);
}

}  // namespace

void cover_boot_id() {
  open_own_boot_id();
  make_directories(kUncoveredProc);
  attach("proc", kUncoveredProc, "proc", kDataOnly);
  attach("tmpfs", Path(kUncoveredProc).parent_path(), "tmpfs", MS_RDONLY);
  show_own_boot_id();
}

void show_own_boot_id() { attach(kOwnBootId, kKernelBootId, nullptr, MS_BIND); }

// The file is rewritten in place, since the bind mount would not follow a rename.
void renew_boot_id() {
  constexpr size_t kDigits = 32;
  std::string id = random_hex(kDigits);
  // A random UUID has its version and its variant here.
  id[12] = '4';
  id[16] = 'a';
  const std::string line = format_uuid(id) + "\n";
  const UniqueFd file = open_own_boot_id();
  const std::string old_line = read_to_end(file.get(), kOwnBootId, kMiB);
  pwrite_all(file.get(), as_bytes(line), 0, kOwnBootId);
  update_podman_boot_id(old_line, line);
  systemd::restart_journal();
}

}  // namespace aenv::guest
