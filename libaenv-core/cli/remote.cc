#include "cli/remote.h"

#include <algorithm>

#include "base/environment.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "client/relay.h"

namespace aenv::cli {

bool goes_to_server(const Command& program) {
  constexpr auto kFollowers =
      std::to_array<std::string_view>({"aenv", "aenv-build", "aenv-fork", "aenv-net", "aenv-pull",
                                       "aenv-push", "aenv-snap", "aenv-store", "aenv-vm", "aenv-volume"});
  return std::ranges::count(kFollowers, program.name.substr(0, program.name.find(' '))) > 0 &&
         client::server_is_chosen();
}

void refuse_remotely(std::string_view what, std::string_view remedy) {
  fail(ErrorKind::kUsage,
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
  fail(ErrorKind::kUsage,
       "{} could mean the server in AENV_URL or the state directory in AENV_STATE_DIR; unset one of them",
       what);
}

Digest pull_on_server(const Args& args, const Json& request) {
  refuse_registry_options(args);
  client::Relay relay(client::chosen_login());
  TerminalProgress progress;
  progress.begin("pulling", 0, Progress::Unit::kItems);
  const Json reply = relay.send("POST", "/aenv/pulls", request, progress);
  return decoding("the reply of " + relay.url(), [&] { return reply.at("id").get<Digest>(); });
}

int pull_remotely(const Args& args) {
  Json request{{"source", args.operand("SOURCE")}, {"eager", args.flag("eager")}};
  for (const char* key : {"name", "platform", "size"}) {
    if (const auto value = args.value(key)) request[key] = *value;
  }
  print_line(pull_on_server(args, request).hex());
  return 0;
}

}  // namespace aenv::cli
