#include "cli/completion.h"
#include "cli/copy_options.h"
#include "cli/outage_notice.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/trace.h"
#include "cli/vm_options.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

// Resolves all the VM operands first, so that a wrong name fails the command before any VM is changed.
std::vector<vm::VmId> named_vms(const cli::Args& args) {
  std::vector<vm::VmId> ids;
  for (const std::string& word : args.values("VM")) ids.push_back(args.service().resolve_vm(word));
  return ids;
}

int start(const cli::Args& args) {
  const cli::Trace trace(args);
  const service::StartRequest request{.spec = cli::parse_start_options(args),
                                      .copies = cli::parse_copies(args)};
  return cli::start_and_print(args, args.service().resolve(args.operand("REF")), request);
}

int for_each_vm(const cli::Args& args, std::string_view doing,
                const std::function<void(const vm::VmId&, Progress&)>& act) {
  const std::vector<vm::VmId> ids = named_vms(args);
  cli::TerminalProgress progress;
  progress.begin(doing, ids.size() > 1 ? ids.size() : 0, Progress::Unit::kItems);
  for (const vm::VmId& id : ids) {
    const cli::OutageNotice notice(args, id);
    act(id, progress);
    progress.advance(1);
  }
  return 0;
}

int pause(const cli::Args& args) {
  return for_each_vm(args, "pausing", [&](const vm::VmId& id, Progress&) { args.service().pause(id); });
}

int resume(const cli::Args& args) {
  return for_each_vm(args, "resuming",
                     [&](const vm::VmId& id, Progress& progress) { args.service().resume(id, progress); });
}

int reset(const cli::Args& args) {
  const cli::Trace trace(args);
  const vm::VmId id = cli::vm_of(args);
  const auto ref = args.value("REF");
  cli::TerminalProgress progress;
  args.service().reset(id, ref ? std::optional(args.service().resolve(*ref)) : std::nullopt, progress);
  return 0;
}

int ttl(const cli::Args& args) {
  const vm::LifetimeChange change = cli::parse_lifetime(args, "DURATION");
  const vm::VmId id = cli::vm_of(args);
  if (change.ttl || change.on_ttl || change.idle) {
    args.service().change_lifetime(id, change);
  } else {
    const auto seconds = args.service().describe_vm(id).seconds_left();
    cli::print_line(seconds ? std::to_string(*seconds) : "none");
  }
  return 0;
}

int recover(const cli::Args& args) {
  const std::string path = vm::parse_mount_path(args.value("path").value_or("/"));
  const store::RecordId id = [&] {
    cli::TerminalProgress progress;
    return args.service().recover_disk(cli::vm_of(args), path, args.value("name"), progress);
  }();
  cli::print_line(id.hex());
  return 0;
}

std::vector<vm::VmId> vms_to_remove(const cli::Args& args) {
  if (args.flag("VM") && (args.flag("all") || args.flag("filter")))
    fail(ErrorCode::kUsage, "give VMs or {}, not both", args.flag("all") ? "--all" : "--filter");
  if (args.flag("all") || args.flag("filter"))
    cli::refuse_if_target_is_unclear(args, args.flag("all") ? "--all" : "--filter");
  if (args.flag("filter")) {
    std::vector<vm::VmId> ids;
    for (const auto& vm :
         cli::filter_vms(args, args.service().list_vms(service::Listing::kAsFound, no_progress())))
      ids.push_back(vm.id);
    return ids;
  }
  if (args.flag("all")) return args.service().list_vm_ids();
  if (!args.flag("VM") && !args.flag("force"))
    fail(ErrorCode::kUsage, "nothing to remove; give VMs, --filter or --all");
  if (!args.flag("force")) return named_vms(args);
  std::vector<vm::VmId> ids;
  for (const std::string& word : args.values("VM")) {
    if (const auto id = args.service().find_vm(word)) ids.push_back(*id);
  }
  return ids;
}

int remove(const cli::Args& args) {
  const std::vector<vm::VmId> ids = vms_to_remove(args);
  if (args.flag("dry-run")) {
    for (const vm::VmId& id : ids) cli::print_line(id.text());
  } else {
    cli::TerminalProgress progress;
    args.service().remove(ids, progress);
  }
  return 0;
}

}  // namespace

std::vector<cli::Command> lifecycle_commands() {
  return {
      {.name = "start",
       .summary = "Start a VM from an image or a snapshot, and print its ID once it can run commands",
       .example = "vm=$(aenv-vm start \"$image\" --cpus 2 --memory 2G)",
       .operands = {{"REF", "an image or a snapshot", cli::Arity::kOne, cli::complete_refs()}},
       .options = cli::start_options() + cli::copy_options() + std::vector{cli::kTraceOption},
       .run = start},
      {.name = "pause",
       .summary = "Store VMs on disk, where they need no process and outlast a reboot",
       .example = "aenv-vm pause \"$vm\"",
       .operands = {cli::vm_operand(cli::Arity::kOneOrMore)},
       .run = pause},
      {.name = "resume",
       .summary = "Let paused VMs run on",
       .example = "aenv-vm resume \"$vm\"",
       .operands = {cli::vm_operand(cli::Arity::kOneOrMore)},
       .run = resume},
      {.name = "reset",
       .summary = "Take a VM back to what it started from; it keeps its ID, name, links and volumes",
       .example = "aenv-vm reset \"$vm\"",
       .operands = {cli::vm_operand(),
                    {"REF", "go to this image or snapshot instead", cli::Arity::kOptional,
                     cli::complete_refs()}},
       .options = {cli::kTraceOption},
       .run = reset},
      {.name = "ttl",
       .summary = "Print how many seconds a VM has left, or change when it stops by itself",
       .example = "aenv-vm ttl \"$vm\" 30m --on-ttl remove",
       .operands = {cli::vm_operand(),
                    {"DURATION", "from now; or none", cli::Arity::kOptional, {.words = {"none"}}}},
       .options = cli::lifetime_options(),
       .run = ttl},
      {.name = "recover",
       .summary = "Save a VM's disk as an image, even if the VM is lost or has failed, and print its ID",
       .example = "aenv-vm recover \"$vm\" --name rescued",
       .operands = {cli::vm_operand()},
       .options = {{"--name", "NAME", "a name for the image"},
                   {"--path", "PATH", "the drive or volume that is mounted there, instead of the root"}},
       .run = recover},
      {.name = "rm",
       .summary = "End VMs and delete them; their snapshots stay",
       .example = "aenv-vm rm -f \"$vm\" $clones",
       .operands = {cli::vm_operand(cli::Arity::kAny)},
       .options = {{"-a,--all", "", "every VM of the state directory"},
                   cli::filter_option(),
                   {"-f,--force", "", "a missing VM, or none, is no error"},
                   {"--dry-run", "", "print the IDs, and change nothing"}},
       .run = remove},
  };
}

}  // namespace aenv::vm_command
