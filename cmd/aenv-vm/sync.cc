#include "cli/copy_options.h"
#include "cli/outage_notice.h"
#include "cli/progress.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

int sync_files(const cli::Args& args) {
  const cli::CopyEnds ends = cli::parse_copy_ends(args);
  const vm::Place& maybe_host = ends.source.vm ? ends.destination : ends.source;
  const vm::SyncOptions options{.removes_extra_files = args.flag("delete"),
                                .exclusions = cli::parse_exclusions(
                                    args, maybe_host.vm ? std::nullopt : std::optional(maybe_host.path)),
                                .user = args.value("user").value_or(""),
                                .reserve = ends.reserve};
  const cli::OutageNotice notice(args, ends.vm());
  if (args.flag("watch")) vm::keep_in_sync(ends.source, ends.destination, options, no_progress());
  cli::TerminalProgress progress;
  vm::sync_tree(ends.source, ends.destination, options, progress);
  return 0;
}

}  // namespace

std::vector<cli::Command> sync_commands() {
  return {{.name = "sync",
           .summary = "Copy a file or a folder's contents into or out of a VM, sending only what differs",
           .example = "aenv-vm sync ./src \"$vm\":/work --exclude .git\n"
                      "aenv-vm sync \"$vm\":/work/out ./results --delete",
           .operands = {{"SRC", "PATH or VM:PATH", cli::Arity::kOne, cli::complete_places()},
                        {"DST", "PATH or VM:PATH", cli::Arity::kOne, cli::complete_places()}},
           .options = {{"--delete", "", "remove from DST what SRC lacks, unless it is excluded"},
                       cli::exclude_option(),
                       {"--watch", "", "sync again whenever SRC changes, until interrupted"},
                       {"-u,--user", "USER[:GROUP]",
                        "who owns the copies in the VM (default: the image's user)"}},
           .run = sync_files}};
}

}  // namespace aenv::vm_command
