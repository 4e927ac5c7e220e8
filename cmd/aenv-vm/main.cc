#include <algorithm>
#include <iterator>

#include "subcommands.h"

int main(int argc, char** argv) {
  using namespace aenv;
  cli::Command command{.name = "aenv-vm",
                       .summary = "Start microVMs, and run commands in them",
                       .example =
                           "vm=$(aenv-vm start \"$image\")\n"
                           "aenv-vm cp ./src \"$vm\":/work\n"
                           "aenv-vm exec \"$vm\" -- make -C /work\n"
                           "aenv-vm rm \"$vm\"",
                       .follows_server = true};
  for (const auto make_group : {vm_command::lifecycle_commands, vm_command::guest_commands,
                                vm_command::sync_commands, vm_command::listing_commands})
    std::ranges::move(make_group(), std::back_inserter(command.subcommands));
  command.subcommands.push_back(vm_command::tree_command());
  command.subcommands.push_back(vm_command::stats_command());
  command.subcommands.push_back(vm_command::pool_command());
  return cli::run(command, argc, argv);
}
