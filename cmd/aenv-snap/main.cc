#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "cli/completion.h"
#include "cli/outage_notice.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/records.h"
#include "cli/trace.h"
#include "cli/vm_options.h"
#include "tree.h"

namespace {

using namespace aenv;

int create(const cli::Args& args) {
  const cli::Trace trace(args);
  const vm::Snapshot snapshot = [&] {
    const vm::VmId vm = cli::vm_of(args);
    const cli::OutageNotice notice(args, vm);
    cli::TerminalProgress progress;
    return args.service().snapshot(vm, args.value("name"), {.sync_guest = !args.flag("no-sync")}, progress);
  }();
  if (!snapshot.secrets.empty()) {
    cli::print_message(
        fmt::format("the snapshot may hold the secret{} {}, so aenv-push will ask for --with-secrets",
                    snapshot.secrets.size() > 1 ? "s" : "",
                    join(std::vector(snapshot.secrets.begin(), snapshot.secrets.end()), ", ")));
  }
  if (args.flag("json")) {
    cli::print_json({{"id", snapshot.id.hex()},
                     {"pause_ms", std::round(snapshot.pause_ms * 1000) / 1000},
                     {"memory_bytes", snapshot.memory_bytes},
                     {"disk_bytes", snapshot.disk_bytes}});
  } else {
    cli::print_line(snapshot.id.hex());
  }
  return 0;
}

int squash(const cli::Args& args) {
  const store::RecordId id = [&] {
    cli::TerminalProgress progress;
    return args.service().squash(args.service().resolve(args.operand("REF")).id, args.value("name"),
                                 progress);
  }();
  cli::print_line(id.hex());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const cli::Option name{"--name", "NAME", "name it; an existing name moves"};
  const cli::Command command{
      .name = "aenv-snap",
      .summary = "Snapshot a VM's memory and disks, and look after snapshots",
      .example = "aenv-snap create \"$vm\" --name ready\naenv-snap tree",
      .follows_server = true,
      .subcommands = {
          {.name = "create",
           .summary = "Snapshot a VM, which runs on, and print the snapshot's ID",
           .example = "aenv-snap create \"$vm\" --name ready --json",
           .operands = {cli::vm_operand()},
           .options = {name,
                       {"--no-sync", "", "do not have the guest write out its files first"},
                       {"--json", "", "print id, pause_ms, memory_bytes and disk_bytes"},
                       cli::kTraceOption},
           .run = create},
          cli::list_records_command("aenv-snap", cli::RecordKinds::kSnapshots),
          snap::tree_command(),
          cli::inspect_record_command("aenv-snap", cli::RecordKinds::kSnapshots),
          {.name = "squash",
           .summary = "Make an equal snapshot that needs none of the earlier ones, and print its ID",
           .example = "aenv-snap squash ready --name ready",
           .operands = {{"REF", "a snapshot", cli::Arity::kOne, cli::complete_snapshots()}},
           .options = {name},
           .run = squash},
          cli::remove_records_command("aenv-snap", cli::RecordKinds::kSnapshots),
      }};
  return cli::run(command, argc, argv);
}
