#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"

namespace aenv::vm {

// The destinations that a client of the E2B API has allowed and denied, exactly as the client wrote them.
struct Egress {
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  std::optional<bool> internet;
};

// How a server lets its clients use a VM. A VM has a profile if a server started or paused it, or if its
// parent had one. The defaults apply to all other VMs. They keep the ports private, since nobody chose to
// publish those VMs' ports.
struct Profile {
  std::string template_id;
  std::map<std::string, std::string> variables;
  bool secure = true;
  bool public_traffic = false;
  bool auto_resume = false;
  std::string masked_host;
  Egress egress;
};

void serialize(Codec& codec, Profile& profile);

class VmFolder;

std::optional<Profile> read_profile(const VmFolder& folder);
// The variables may be secrets, so only the file's owner can read it.
void write_profile(const VmFolder& folder, const Profile& profile, Durability durability);

}  // namespace aenv::vm
