#include "cli/output.h"
#include "commands.h"
#include "storage/block/succession.h"

int main(int argc, char** argv) {
  using namespace aenv;
  cli::set_program_name("aenv-ublkd");
  try {
    if (argc == 4 && argv[1] == block::kSuccessorArgument) {
      block::run_successor(block::DaemonFiles(Path(argv[2])), argv[3]);
      return 0;
    }
    if (auto inheritance = block::Inheritance::receive({argv + 1, argv + argc})) {
      return ublkd::run_inherited(std::move(*inheritance));
    }
  } catch (const std::exception& error) {
    cli::print_message(error.what());
    return 1;
  }

  cli::Command program{.name = "aenv-ublkd",
                       .summary = "Serve stacks of layers as block devices, files or NBD sockets",
                       .example =
                           "disk=$(aenv-ublkd add python --rw)\naenv-ublkd restack \"$disk\"\n"
                           "aenv-ublkd rm \"$disk\"",
                       .subcommands = ublkd::export_commands()};
  for (cli::Command& command : ublkd::daemon_commands()) program.subcommands.push_back(std::move(command));
  return cli::run(program, argc, argv);
}
