#pragma once

#include <string>
#include <string_view>

#include "base/codec.h"

namespace aenv::vm {

// "SOURCE:PATH[:ro]", of a volume or a drive.
struct MountRequest {
  std::string source;
  std::string mount_path;
  bool read_only = false;
};
void serialize(Codec& codec, MountRequest& mount);

// `form` is how the manual spells it, for errors.
MountRequest parse_mount(std::string_view text, std::string_view form);
// Refuses a volume that more than one of `vm_count` new VMs would write.
void check_one_writer(const MountRequest& volume, size_t vm_count);
// The canonical form of a path in the guest.
std::string parse_mount_path(std::string_view text);

}  // namespace aenv::vm
