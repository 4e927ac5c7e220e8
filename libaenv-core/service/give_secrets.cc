#include "service/give_secrets.h"

#include "guest/protocol/secret_entries.h"

namespace aenv::service {

void give_secrets(VmService& service, const vm::VmId& id, agent::Run& run, const Secrets& secrets) {
  if (secrets.empty()) return;
  // An older agent would ignore the secrets, and run the command without them.
  if (service.describe_vm(id).machine.agent_protocol < agent::kFirstVersionWithSecrets) {
    fail(ErrorCode::kUsage,
         "--secret needs a newer guest agent than this VM has from an earlier release; start the VM with "
         "--cold, "
         "or build its template again");
  }
  vm::Amendment amendment;
  for (const auto& [secret_id, secret] : secrets) amendment.secrets.push_back(secret_id);
  service.amend(id, amendment);
  run.secrets = agent::entries_of(secrets);
}

}  // namespace aenv::service
