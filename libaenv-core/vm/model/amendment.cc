#include "vm/model/amendment.h"

#include "vm/model/record.h"

namespace aenv::vm {

void apply(const Amendment& amendment, VmRecord& record) {
  store::CommandDefaults& defaults = record.checkpoint.defaults;
  for (const std::string& variable : amendment.variables) {
    const std::string key = variable.substr(0, variable.find('=')) + "=";
    std::erase_if(defaults.env, [&](const std::string& other) { return other.starts_with(key); });
    defaults.env.push_back(variable);
  }
  if (!amendment.working_dir.empty())
    defaults.working_dir = Path(defaults.working_dir) / amendment.working_dir;
  if (!amendment.user.empty()) defaults.user = amendment.user;
  record.checkpoint.secrets.insert(amendment.secrets.begin(), amendment.secrets.end());
  record.sent_copies.insert(amendment.sent_copies.begin(), amendment.sent_copies.end());
}

void serialize(Codec& codec, Amendment& amendment) {
  codec.optional("variables", amendment.variables);
  codec.optional("working_dir", amendment.working_dir);
  codec.optional("user", amendment.user);
  codec.optional("secrets", amendment.secrets);
  codec.optional("sent_copies", amendment.sent_copies);
}

}  // namespace aenv::vm
