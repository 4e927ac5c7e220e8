#include "cli/remote.h"

#include <algorithm>

#include "base/environment.h"
#include "client/login.h"

namespace aenv::cli {

bool goes_to_server(const Command& program) { return program.follows_server && client::server_is_chosen(); }

void refuse_remotely(std::string_view what, std::string_view remedy) {
  fail(ErrorCode::kUsage,
       "{} does not work on a server, and {} has chosen one; {}, or set AENV_LOCAL=1 to work on this host",
       what, client::who_chose_server(), remedy);
}

void refuse_registry_options(const Args& args) {
  if (args.flag("plain-http")) refuse_remotely("--plain-http", "set plain-http-registries on the node");
  if (args.flag("ca-file")) refuse_remotely("--ca-file", "set ca-file on the node");
}

void refuse_if_target_is_unclear(const Args& args, std::string_view what) {
  const std::string state_directory = Environment().value("AENV_STATE_DIR");
  if (!args.is_remote() || state_directory.empty() || !path_exists(state_directory)) return;
  fail(ErrorCode::kUsage,
       "{} could mean the server in AENV_URL or the state directory in AENV_STATE_DIR; unset one of them",
       what);
}

}  // namespace aenv::cli
