#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/vm_options.h"
#include "image/kernel/kernel.h"
#include "subcommands.h"
#include "vm/model/outage.h"

namespace aenv::vm_command {
namespace {

int list_vms(const cli::Args& args) {
  cli::TerminalProgress progress;
  const auto vms = cli::filter_vms(args, args.service().list_vms(service::Listing::kAfterCleanUp, progress));
  if (args.flag("json")) {
    cli::JsonListing listing;
    for (const service::VmInfo& vm : vms) listing.add(service::summarize(vm).json());
    listing.finish();
  } else if (args.flag("quiet")) {
    for (const service::VmInfo& vm : vms) cli::print_line(vm.id.text());
  } else {
    auto names = args.service().list_names();
    cli::Table table({"ID", "NAME", "STATE", "FROM", "CPUS", "MEMORY", "VMM", "CREATED (UTC)", "LABELS"});
    for (const service::VmInfo& vm : vms) {
      const store::Machine& machine = vm.machine;
      table.add(
          {vm.id.text(), vm.name, !vm.waiting_for.empty() ? "waiting" : std::string(to_string(vm.state)),
           names[vm.source].empty() ? vm.source.short_hex() : names[vm.source].front(),
           std::to_string(machine.cpus), format_size(machine.memory_bytes), machine.vmm + "/" + machine.accel,
           cli::format_timestamp(vm.created), store::format_labels(vm.labels)});
    }
    table.print();
    cli::flush_output();
    for (const service::VmInfo& vm : vms) {
      if (!vm.waiting_for.empty()) cli::print_message(vm::waiting_error(vm.label(), vm.waiting_for).what());
    }
  }
  return 0;
}

int inspect(const cli::Args& args) {
  cli::print_json(args.service().inspect_vm(cli::vm_of(args)).json());
  return 0;
}

int list_kernels(const cli::Args& args) {
  cli::JsonListing listing;
  cli::Table table({"ID", "VERSION", "NAMES", "FROM", "DEFAULT"});
  const auto [kernels, problems] = kernel::list(args.store());
  for (const std::string& problem : problems) cli::print_message(problem);
  for (const kernel::Listed& entry : kernels) {
    if (args.flag("json")) {
      listing.add({{"id", entry.kernel.id.hex()},
                   {"version", entry.kernel.version},
                   {"names", entry.names},
                   {"bundled", entry.bundled},
                   {"default", entry.is_default},
                   {"path", entry.kernel.image.native()}});
    } else if (args.flag("quiet")) {
      cli::print_line(entry.kernel.id.hex());
    }
    table.add({entry.kernel.id.short_hex(), entry.kernel.version, join(entry.names, ","),
               entry.bundled ? "installation" : "import", entry.is_default ? "yes" : ""});
  }
  if (args.flag("json")) {
    listing.finish();
  } else if (!args.flag("quiet")) {
    table.print();
  }
  return problems.empty() ? 0 : exit_status_of(ErrorCode::kDamaged);
}

// Another program does the import, because loading libarchive would slow the start of every subcommand.
int import_kernel(const cli::Args& args) { replace_process(companion("aenv-kernel-import"), args.command()); }

}  // namespace

std::vector<cli::Command> listing_commands() {
  return {
      {.name = "ls",
       .summary = "List VMs",
       .example = "aenv-vm ls --json | jq -r '.[] | select(.state == \"paused\").id'",
       .options = cli::kListingOptions + std::vector{cli::filter_option()},
       .run = list_vms},
      {.name = "inspect",
       .summary = "Print all about a VM as JSON",
       .example = "aenv-vm inspect \"$vm\" | jq .runtime",
       .operands = {cli::vm_operand()},
       .options = {{"--json", "", "print JSON, as is the default"}},
       .run = inspect},
      {.name = "kernel",
       .summary = "Look after guest kernels",
       .example = "aenv-vm kernel import linux-image-cloud-amd64.deb\naenv-vm kernel ls",
       .subcommands = {{.name = "import",
                        .summary = "Add a kernel, which becomes the default",
                        .passes_words_on = true,
                        .run = import_kernel},
                       {.name = "ls",
                        .summary = "List guest kernels",
                        .example = "aenv-vm kernel ls",
                        .options = cli::kListingOptions,
                        .run = list_kernels}}},
  };
}

}  // namespace aenv::vm_command
