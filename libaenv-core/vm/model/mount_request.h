#pragma once

#include <string>
#include <string_view>

#include "base/codec.h"

namespace aenv::vm {

// A request to mount a volume or a drive, which a user writes as "SOURCE:PATH[:ro]".
struct MountRequest {
  std::string source;
  std::string mount_path;
  bool read_only = false;
};
void serialize(Codec& codec, MountRequest& mount);

// `form` is the option's syntax as the manual gives it, such as "REF:PATH[:ro]". Error messages quote it.
MountRequest parse_mount(std::string_view text, std::string_view form);
// Refuses a volume that more than one of `vm_count` new VMs would write.
void check_one_writer(const MountRequest& volume, size_t vm_count);
// The canonical form of a path in the guest.
std::string parse_mount_path(std::string_view text);

}  // namespace aenv::vm
