#include "cli/command.h"
#include "cli/progress.h"
#include "vm/supervisor/supervisor.h"

int main(int argc, char** argv) {
  using namespace aenv;
  const cli::Command command{.name = "aenv-supervisor",
                             .summary = "Look after one VM. Only aenv's own commands start this",
                             .operands = {{"ID", "the VM"}},
                             .run = [](const cli::Args& args) {
                               cli::TerminalProgress log;
                               vm::supervise(args.store(), vm::resolve_vm(args.store(), args.operand("ID")),
                                             log);
                               return 0;
                             }};
  return cli::run(command, argc, argv);
}
