// Usage: trim-vm VM-ID EXPORT SLOT Discards what a running guest has deleted, as the supervisor of a VMM that
// drops discards does before each snapshot. With this a real guest kernel can be tested under QEMU, where
// nothing else would ask for it.

#include "base/socket.h"
#include "base/units.h"
#include "cli/command.h"
#include "vm/ops/deleted_data.h"

namespace aenv {
namespace {

int trim_vm(const cli::Args& args) {
  const store::Store store = store::Store::open(store::Store::locate(std::nullopt));
  const Path socket = store.vms() / args.operand("VM-ID") / "live/agent.sock";
  vm::trim_running_disk(block::Client(store), args.operand("EXPORT"),
                        parse_count(args.operand("SLOT"), 0, 25), [&] { return try_connect_unix(socket); });
  return 0;
}

}  // namespace
}  // namespace aenv

int main(int argc, char** argv) {
  return aenv::cli::run(
      {.name = "trim-vm", .operands = {{"VM-ID"}, {"EXPORT"}, {"SLOT"}}, .run = aenv::trim_vm}, argc, argv);
}
