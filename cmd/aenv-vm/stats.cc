#include "vm/ops/stats.h"

#include "base/json.h"
#include "base/units.h"
#include "cli/output.h"
#include "cli/vm_options.h"
#include "subcommands.h"

namespace aenv::vm_command {
namespace {

constexpr Milliseconds kDefaultInterval{250};

std::vector<service::VmInfo> chosen_vms(const cli::Args& args) {
  if (!args.flag("VM"))
    return cli::filter_vms(args, args.service().list_vms(service::Listing::kAsFound, no_progress()));
  std::vector<service::VmInfo> vms;
  for (const std::string& word : args.values("VM"))
    vms.push_back(args.service().describe_vm(args.service().resolve_vm(word)));
  return args.flag("filter") ? cli::filter_vms(args, std::move(vms)) : vms;
}

Json describe(const service::VmInfo& vm, const vm::VmStats& stats) {
  Json json = stats;
  json["id"] = vm.id.text();
  json["name"] = vm.name.empty() ? Json() : Json(vm.name);
  json["state"] = to_string(vm.state);
  json["memory_bytes"] = vm.machine.memory_bytes;
  return json;
}

int stats(const cli::Args& args) {
  const auto interval = args.option("interval");
  const std::vector<service::VmInfo> vms = chosen_vms(args);
  std::vector<vm::VmId> ids;
  for (const service::VmInfo& vm : vms) ids.push_back(vm.id);
  const std::vector<vm::VmStats> all =
      args.service().measure_vms(ids, interval ? interval->as(parse_duration) : kDefaultInterval);
  cli::JsonListing listing;
  cli::Table table(
      {"ID", "NAME", "STATE", "CPU", "CPU TIME", "PRIVATE", "SHARED", "MEMORY", "READ", "WRITTEN"});
  for (size_t i = 0; i < vms.size(); ++i) {
    const service::VmInfo& vm = vms[i];
    const vm::VmStats& used = all[i];
    if (args.flag("json")) listing.add(describe(vm, used));
    table.add({vm.id.text(), vm.name, std::string(to_string(vm.state)),
               fmt::format("{:.0f}%", used.cpu_percent), fmt::format("{:.1f} s", used.cpu_seconds),
               format_size(used.memory.private_bytes), format_size(used.memory.shared_bytes),
               format_size(vm.machine.memory_bytes), format_size(used.disk.read_bytes),
               format_size(used.disk.written_bytes)});
  }
  args.flag("json") ? listing.finish() : table.print();
  return 0;
}

}  // namespace

cli::Command stats_command() {
  return {.name = "stats",
          .summary = "Show what VMs take from the host: CPU, memory and I/O",
          .example = "aenv-vm stats --json | jq 'map(.private_bytes) | add'",
          .operands = {cli::vm_operand(cli::Arity::kAny)},
          .options = {cli::kJsonOption,
                      cli::filter_option(),
                      {"--interval", "DURATION", "measure the CPU over this long (default 250ms)"}},
          .run = stats};
}

}  // namespace aenv::vm_command
