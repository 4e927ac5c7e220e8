#pragma once

#include <string_view>

namespace aenv::guest {

// podman 5 notes the boot ID below /run, and refuses to work once it differs. In a clone its containers still
// run, so its notes get the new ID. After a boot, where `old_id` is empty, the notes are left over on the
// disk. They are removed, which tells podman that no container runs.
void update_podman_boot_id(std::string_view old_id, std::string_view new_id);

}  // namespace aenv::guest
