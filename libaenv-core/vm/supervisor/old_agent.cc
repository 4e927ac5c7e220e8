#include "vm/supervisor/old_agent.h"

#include "guest/init/boot_id.h"
#include "guest/protocol/session.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kScriptTimeout{30};

// This script does what guest/init/boot_id.cc does. In a clone of a clone, the mounts are there already.
constexpr const char* kBootIdScript = R"(
read -r id </proc/sys/kernel/random/uuid
umask 022
echo "$id" 1<>"$1"
[ "$1" -ef "$2" ] && exit
mkdir -p "$3"
mount -t proc -o nosuid,nodev,noexec proc "$3"
mount -t tmpfs -o ro tmpfs "${3%/*}"
mount -o bind "$1" "$2"
)";

}  // namespace

void ensure_own_boot_id(agent::Link& link, uint32_t protocol) try {
  if (protocol >= agent::kFirstVersionWithBootId) return;
  agent::run_quietly(agent::once(link.open_client()),
                     {.argv = {"/bin/sh", "-ec", kBootIdScript, "sh", guest::kOwnBootId, guest::kKernelBootId,
                               guest::kUncoveredProc}},
                     Deadline::after(kScriptTimeout));
} catch (const Error&) {
  // The snapshot must still start.
}

}  // namespace aenv::vm
