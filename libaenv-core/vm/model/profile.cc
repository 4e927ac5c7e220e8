#include "vm/model/profile.h"

#include "vm/model/record.h"

namespace aenv::vm {

void serialize(Codec& codec, Profile& profile) {
  constexpr uint64_t kProfileFormat = 1;
  codec.format("format", kProfileFormat);
  codec.required("template", profile.template_id);
  codec.required("variables", profile.variables);
  codec.required("secure", profile.secure);
  codec.required("public_traffic", profile.public_traffic);
  codec.required("auto_resume", profile.auto_resume);
  codec.required("masked_host", profile.masked_host);
  codec.required("allow_out", profile.egress.allow);
  codec.required("deny_out", profile.egress.deny);
  codec.optional("internet", profile.egress.internet);
}

std::optional<Profile> read_profile(const VmFolder& folder) {
  const std::string text = read_file_if_exists(folder.profile_file()).value_or("");
  // A power cut just after the start may have left the file empty.
  if (text.empty()) return std::nullopt;
  return from_json_text<Profile>(text, folder.profile_file().native());
}

void write_profile(const VmFolder& folder, const Profile& profile, Durability durability) {
  write_file_atomically(folder.profile_file(), to_json_text(profile, 2) + "\n", durability, 0600);
}

}  // namespace aenv::vm
