#include "subcommands.h"

int main(int argc, char** argv) {
  using namespace aenv;
  const cli::Command command{.name = "aenv-net",
                             .summary = "Decide what a guest may reach, and reach its ports from the host",
                             .example =
                                 "aenv-net policy \"$vm\" --allow example.org --allow '*.example.net'\n"
                                 "aenv-net denials \"$vm\"\n"
                                 "curl \"http://$(aenv-net forward -d \"$vm\" 8000)/\"",
                             .follows_server = true,
                             .subcommands = {net_command::policy_command(), net_command::denials_command(),
                                             net_command::forward_command()}};
  return cli::run(command, argc, argv);
}
